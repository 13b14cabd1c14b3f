package hub

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// setting returns the first of the variables that is set. Later ones are older names.
func setting(variables ...string) (value string) {
	for _, variable := range variables {
		value = cmp.Or(value, strings.TrimSpace(os.Getenv(variable)))
	}
	return value
}

func isOn(variables ...string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(setting(variables...)))
}

var reference = regexp.MustCompile(`\$\w+|\$\{\w+\}`)

// pathFrom expands a leading ~ and any $VAR. As in Python, a variable that is not set stays as it is.
func pathFrom(variables ...string) string {
	path := setting(variables...)
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path+"/", "~/") {
		path = filepath.Join(home, path[1:])
	}
	return reference.ReplaceAllStringFunc(path, func(text string) string {
		if value, isSet := os.LookupEnv(strings.Trim(text, "${}")); isSet {
			return value
		}
		return text
	})
}

// inHome returns the path in one of the variables, or else that of an entry of HF_HOME.
func inHome(entry string, variables ...string) (string, error) {
	switch {
	case pathFrom(variables...) != "":
		return pathFrom(variables...), nil
	case pathFrom("HF_HOME") != "":
		return filepath.Join(pathFrom("HF_HOME"), entry), nil
	case pathFrom("XDG_CACHE_HOME") != "":
		return filepath.Join(pathFrom("XDG_CACHE_HOME"), "huggingface", entry), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("set HF_HOME to a folder for the cache: %w", err)
	}
	return filepath.Join(home, ".cache", "huggingface", entry), nil
}

func cacheFolder() (string, error) { return inHome("hub", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") }

func endpoint() string {
	return strings.TrimRight(cmp.Or(setting("HF_ENDPOINT"), "https://huggingface.co"), "/")
}

// token returns HF_TOKEN, or what `hf auth login` has stored, or nothing.
func token() string {
	if isOn("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
		return ""
	}
	if token := setting("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"); token != "" {
		return token
	}
	path, _ := inHome("token", "HF_TOKEN_PATH")
	stored, _ := os.ReadFile(path)
	return strings.TrimSpace(string(stored))
}

func offline() bool { return isOn("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE") }

// timeout is how long the server may stay silent.
func timeout() time.Duration {
	if seconds, err := strconv.ParseFloat(setting("HF_HUB_DOWNLOAD_TIMEOUT"), 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 1e6) * float64(time.Second))
	}
	return 30 * time.Second
}
