package nn

import (
	"errors"
	"os"

	"github.com/logitless/logitless/internal/checkpoint"
	"github.com/logitless/logitless/internal/kernel"
)

// Fill sets every weight to f of its tensor's name and its index there, finite or not.
func (m *Model) Fill(f func(name string, i int) float32) error {
	for _, t := range m.tensors() {
		values := make([]float32, t.Size())
		for i := range values {
			values[i] = f(t.Name, i)
		}
		if err := m.store.Write(t, kernel.Host(values)); err != nil {
			return err
		}
	}
	return nil
}

// SaveUpTo is Save, stopped after so many of its files have taken their names.
func (m *Model) SaveUpTo(files int, dir string, cfg SaveConfig) error {
	defer func() { checkpoint.Rename = os.Rename }()
	checkpoint.Rename = func(from, to string) error {
		if files--; files < 0 {
			return errors.New("stopped")
		}
		return os.Rename(from, to)
	}
	return m.Save(dir, cfg)
}
