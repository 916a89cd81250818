package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// evalOutput runs router eval in a folder without a routes file, and returns all that it prints.
func evalOutput(t *testing.T, args []string) (printed string, status int) {
	t.Helper()
	t.Chdir(t.TempDir())
	file, err := os.Create(filepath.Join(t.TempDir(), "printed"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	defer func(stdout, stderr *os.File) { os.Stdout, os.Stderr = stdout, stderr }(os.Stdout, os.Stderr)
	os.Stdout, os.Stderr = file, file
	status = execute(append([]string{"eval"}, args...))
	data, err := os.ReadFile(file.Name())
	if err != nil {
		t.Fatal(err)
	}
	return string(data), status
}

func TestEval(t *testing.T) {
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{`[subject, headers.a, properties.type, body]`, "-s", "s", "-H", "a=<b>", "--type", "T", "-b", "{\r\n\t\"n\": 1.50}"}, 0, `["s","<b>","T",{"n":1.50}]` + "\n"},
		{[]string{`exchange`, "--exchange", "shop"}, 0, `"shop"`},
		{[]string{`body`}, 0, "null\n"},
		{[]string{`text`, "-b", "\x1b[2J\u009b\u202e"}, 0, `"\u001b[2J\u009b\u202e"` + "\n"},
		{[]string{`amount`}, exitUsage, "unknown name amount"},
		{[]string{`body.a`, "-b", "\x1b"}, exitFailed, "the body is not JSON"},
		{[]string{`1 / 0`}, exitFailed, "infinite"},
	} {
		if got, status := evalOutput(t, c.args); status != c.status || !strings.Contains(got, c.want) || strings.Contains(got, "\x1b") {
			t.Errorf("%q: got %q and status %d, want %q and %d", c.args, got, status, c.want, c.status)
		}
	}
}
