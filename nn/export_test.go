package nn

import (
	"cmp"
	"errors"
	"os"

	"github.com/logitless/logitless/internal/kernel"
)

// PromptRows is promptRows.
const PromptRows = promptRows

// Fill sets every weight to f of its tensor's name and its index there.
func (m *Model) Fill(f func(name string, i int) float32) error {
	var values []float32
	for _, t := range m.layout.tensors {
		for i := range t.size() {
			values = append(values, f(t.name, i))
		}
	}
	return cmp.Or(m.backend.Copy(m.master, kernel.Host(values)), m.round())
}

// SaveUpTo is Save, stopped after so many of its files have taken their names.
func (m *Model) SaveUpTo(files int, dir string, cfg SaveConfig) error {
	defer func() { rename = os.Rename }()
	rename = func(from, to string) error {
		if files--; files < 0 {
			return errors.New("stopped")
		}
		return os.Rename(from, to)
	}
	return m.Save(dir, cfg)
}
