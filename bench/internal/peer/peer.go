// Package peer holds the Python programs that the benchmarks compare us with.
package peer

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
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

// Program is one of the programs, and how to run it.
type Program struct {
	Python, Name string
	Environment  []string // beside that of this process
	Log          io.Writer
}

// Ask runs a program that reads one request and writes one answer, both as JSON.
func Ask[Answer, Request any](p Program, request Request, args ...string) (answer Answer, err error) {
	input, err := json.Marshal(request)
	if err != nil {
		return answer, err
	}
	dir, err := Unpack()
	if err != nil {
		return answer, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	cmd := exec.Command(p.Python, append([]string{filepath.Join(dir, p.Name)}, args...)...)
	cmd.Env = append(cmd.Environ(), p.Environment...)
	cmd.Stdin = bytes.NewReader(input)
	cmd.Stderr = p.Log
	output, err := cmd.Output()
	if err != nil {
		return answer, err
	}
	err = json.Unmarshal(output, &answer)
	return answer, err
}
