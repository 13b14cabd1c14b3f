package nn

import (
	"cmp"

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
