package hub

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// pathFrom returns the path in a variable, with a leading ~ expanded.
func pathFrom(variable string) string {
	path := os.Getenv(variable)
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}

// inHome returns the path in a variable, or else that of an entry of HF_HOME.
func inHome(variable, entry string) (string, error) {
	switch {
	case pathFrom(variable) != "":
		return pathFrom(variable), nil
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

func cacheFolder() (string, error) { return inHome("HF_HUB_CACHE", "hub") }

func endpoint() string {
	return strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
}

// token returns HF_TOKEN, or what `hf auth login` has stored, or nothing.
func token() string {
	if token := strings.TrimSpace(os.Getenv("HF_TOKEN")); token != "" {
		return token
	}
	path, _ := inHome("HF_TOKEN_PATH", "token")
	stored, _ := os.ReadFile(path)
	return strings.TrimSpace(string(stored))
}

func offline() bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(os.Getenv("HF_HUB_OFFLINE")))
}

// timeout is how long the server may stay silent.
func timeout() time.Duration {
	if seconds, err := strconv.ParseFloat(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, 1e6) * float64(time.Second))
	}
	return 30 * time.Second
}
