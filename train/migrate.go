package train

import "strings"

// releasedPrefix is how checkpoints of the first two releases record a setting: each under a key of its own.
const releasedPrefix = "setting "

// migrate returns the settings of such a checkpoint, without those that no longer have the same meaning.
func migrate(metadata map[string]string) map[string]string {
	settings := map[string]string{}
	for key, value := range metadata {
		if name, found := strings.CutPrefix(key, releasedPrefix); found {
			settings[name] = value
		}
	}
	if _, fromCommand := settings["the command"]; !fromCommand {
		return settings
	}
	// toygpt encoded files and found stop tokens otherwise, and recorded a reward program's text.
	for _, name := range []string{
		"the digest of the training data", "the digest of the tasks", "the digest of the tasks' fields",
		"the tokenizer", "Sampling.Stop", "-reward-command",
	} {
		delete(settings, name)
	}
	settings["-optimizer"] = "adamw"
	settings["-schedule"] = "cosine"
	return settings
}
