package config

import (
	"encoding/json"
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

// eachKey visits the keys at every depth. A path leaves out the names that the user picks.
func eachKey(prefix string, keys []key, visit func(path string, k key)) {
	for _, k := range keys {
		visit(prefix+k.name, k)
		eachKey(prefix+k.name+".", k.keys, visit)
	}
}

func TestEveryKeyHasAMeaningAndAValidDefault(t *testing.T) {
	eachKey("", fileKeys, func(path string, k key) {
		if !strings.HasSuffix(k.meaning, ".") {
			t.Errorf("the meaning of %s is not a sentence", path)
		}
		if k.byDefault == nil {
			return
		}
		value, err := new(document).convert(nil, k, k.byDefault)
		if err == nil && k.check != nil {
			err = k.check(value)
		}
		if err != nil {
			t.Errorf("the default of %s %v", path, err)
		}
	})
}
