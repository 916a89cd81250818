package config

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"testing"
)

func TestCommittedSchemaIsCurrent(t *testing.T) {
	var committed Schema
	if err := json.Unmarshal([]byte(read(t, "../../deploy/routes.schema.json")), &committed); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(&committed, FileSchema()) {
		t.Error("deploy/routes.schema.json is out of step with the keys: run make schema")
	}
}

func TestEveryKeyHasAMeaning(t *testing.T) {
	left := maps.Clone(meanings)
	var check func(prefix string, keys []key)
	check = func(prefix string, keys []key) {
		for _, k := range keys {
			if !strings.HasSuffix(left[prefix+k.name], ".") {
				t.Errorf("meanings has no sentence for %s%s", prefix, k.name)
			}
			delete(left, prefix+k.name)
			check(prefix+k.name+".", k.keys)
		}
	}
	check("", fileKeys)
	for path := range left {
		t.Errorf("meanings has %s, which is no key", path)
	}
}
