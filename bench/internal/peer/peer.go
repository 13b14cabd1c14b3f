// Package peer holds the Python programs that the benchmarks compare us with.
package peer

import (
	"embed"
	"errors"
	"os"
)

//go:embed *.py
var sources embed.FS

// Unpack writes the programs to a new temporary folder, which the caller removes.
func Unpack() (dir string, err error) {
	if dir, err = os.MkdirTemp("", "logitless-bench"); err != nil {
		return "", err
	}
	if err := os.CopyFS(dir, sources); err != nil {
		return "", errors.Join(err, os.RemoveAll(dir))
	}
	return dir, nil
}
