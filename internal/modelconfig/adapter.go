package modelconfig

import (
	"math"
	"path/filepath"
	"strings"

	"github.com/logitless/logitless/internal/checkpoint"
)

// MaxRank bounds an adapter.
const MaxRank = 1 << 12

// Adapter is PEFT's adapter_config.json for LoRA.
type Adapter struct {
	Base    string // a folder, or a hub name with an optional "@revision"
	Rank    int
	Alpha   float64
	Targets []string // nil if they are chosen in another way, so that the tensors must tell

	Transposed    bool // the layers' weights are [inputs, outputs]
	CopiesModules bool // it trains copies of whole modules, which unties a head
}

// ReadAdapter reads all but the base, which is for [checkpoint.BaseOf].
func ReadAdapter(dir string) (Adapter, error) {
	path := filepath.Join(dir, checkpoint.AdapterConfigFile)
	object, err := checkpoint.ReadObject(path)
	if err != nil {
		return Adapter{}, err
	}
	a, err := parseAdapter(object)
	return a, checkpoint.InFile(path, err)
}

func parseAdapter(object checkpoint.Object) (Adapter, error) {
	r := checkpoint.ReadKeys(object)
	r.Harmless = harmlessAdapterKeys
	r.Only("peft_type", `"LORA"`)
	r.Only("task_type", `"CAUSAL_LM"`)
	// The other ways to start change the base's weights.
	r.Only("init_lora_weights", "true", "false", `"gaussian"`, `"eva"`, `"orthogonal"`)
	a := Adapter{
		Rank: r.Size("r", 8, MaxRank), Alpha: r.Positive("lora_alpha", 8),
		Transposed: r.Flag("fan_in_fan_out", false), CopiesModules: !checkpoint.IsOff(object["modules_to_save"]),
	}
	if r.Flag("use_rslora", false) {
		a.Alpha *= math.Sqrt(float64(a.Rank))
	}
	isList := strings.HasPrefix(string(object["target_modules"]), "[")
	if isList && checkpoint.IsOff(object["layers_to_transform"]) && checkpoint.IsOff(object["exclude_modules"]) {
		checkpoint.Take(r, "target_modules", &a.Targets)
	}
	return a, r.Finish()
}

// harmlessAdapterKeys concern PEFT's own training, or show in the adapter's tensors.
var harmlessAdapterKeys = strings.Fields(`
	base_model_name_or_path revision peft_version auto_mapping inference_mode lora_dropout megatron_core
	qalora_group_size eva_config runtime_config ensure_weight_tying target_modules exclude_modules
	layers_to_transform layers_pattern modules_to_save bias`)

func (a Adapter) loraKeys() keys {
	return keys{"r": a.Rank, "lora_alpha": a.Alpha, "target_modules": a.Targets}
}

// Bytes returns the file.
func (a Adapter) Bytes() []byte {
	base := keys{"base_model_name_or_path": a.Base, "revision": nil}
	if name, revision, ok := strings.Cut(a.Base, "@"); ok && !filepath.IsAbs(a.Base) {
		base = keys{"base_model_name_or_path": name, "revision": revision}
	}
	return objectOf(base, a.loraKeys(), keys{
		"peft_type": "LORA", "task_type": "CAUSAL_LM", "fan_in_fan_out": a.Transposed,
		"bias": "none", "lora_dropout": 0.0,
	}).Bytes()
}

// SameAdapter returns an error that names a difference between a folder's adapter and a model's.
func SameAdapter(folder, model Adapter) error {
	return sameKeys(objectOf(folder.loraKeys()), objectOf(model.loraKeys()), "r")
}
