package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
)

// llama is llama.cpp's llama-batched-bench, with a model file of a workload's shape.
type llama struct {
	workload
	program, path string
}

// newLlama returns nil unless the flags name the program.
func (s *settings) newLlama(w workload) (*llama, error) {
	if s.llama == "" {
		return nil, nil
	}
	if w.Model.DeltaHeads > 0 {
		return nil, errors.New("-llama takes no hybrid")
	}
	file, err := os.CreateTemp("", "step-*.gguf")
	if err != nil {
		return nil, err
	}
	l := &llama{w, s.llama, file.Name()}
	if err := errors.Join(writeGGUF(file, w.Model.Llama, s.bfloat16()), file.Close()); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *llama) close() {
	if l != nil {
		_ = os.Remove(l.path) // it is in the folder for temporary files
	}
}

// position returns the seconds of one, with the better of llama.cpp's two kinds of attention.
func (l *llama) position(sequences int) (seconds float64, err error) {
	for _, flash := range []string{"on", "off"} {
		// llama.cpp can exit before its last line is written, so a case that we do not read follows ours.
		args := fmt.Sprintf("-npp %d -ntg %d -npl %d,1 -c %d -t %d -fa %s --output-format jsonl",
			l.PromptTokens, l.MaxTokens, sequences, sequences*(l.PromptTokens+l.MaxTokens), runtime.GOMAXPROCS(0),
			flash)
		answer, err := exec.Command(l.program, append(strings.Fields(args), "-m", l.path)...).Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			return 0, fmt.Errorf("llama.cpp: %w: %s", err, exit.Stderr)
		}
		var result struct {
			Seconds float64 `json:"t_tg"`
		}
		if err == nil {
			err = json.NewDecoder(bytes.NewReader(answer)).Decode(&result)
		}
		if err != nil {
			return 0, fmt.Errorf("llama.cpp: %w", err)
		}
		if each := result.Seconds / float64(l.MaxTokens); seconds == 0 || each < seconds {
			seconds = each
		}
	}
	return seconds, nil
}
