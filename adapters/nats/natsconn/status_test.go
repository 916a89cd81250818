package natsconn

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestPublishRawMatchesTheClient(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/nats-io/nats.go").Output()
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "nats.go"))
	if err != nil {
		t.Fatal(err)
	}
	const signature = "\nfunc (nc *Conn) publish(subj, reply string, validateReply bool, hdr, data []byte) error {\n"
	if !strings.Contains(string(source), signature) {
		t.Errorf("nats.go no longer has%sChange publishRaw in status.go to match it, and then this test.", signature)
	}
}
