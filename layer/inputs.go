package layer

import "github.com/logitless/logitless/internal/program"

// Embed returns the row of table [vocabulary, width] for each token.
func (b *Builder) Embed(table Param) Value {
	t := b.enter("Embed")
	if !hasRank(t, table, 2) {
		return Value{}
	}
	vocab := t.Program.Vocab
	rows := table.get().Shape[0]
	if !t.Require(vocab == 0 || vocab == rows,
		"%s has %d rows, but an earlier embedding has %d", table.get().Name, rows, vocab) {
		return Value{}
	}
	return valueOf(t.Embed(table.get(), false))
}

// EmbedPositions returns the row of table [context, width] for each token's
// position in its sequence, from 0.
func (b *Builder) EmbedPositions(table Param) Value {
	t := b.enter("EmbedPositions")
	if !hasRank(t, table, 2) {
		return Value{}
	}
	return valueOf(t.Embed(table.get(), true))
}

// Repeat returns a vector for each token, so that a layer can take it as an input.
func (b *Builder) Repeat(vector Param) Value {
	t := b.enter("Repeat")
	if !hasRank(t, vector, 1) {
		return Value{}
	}
	return valueOf(t.Repeat(vector.get()))
}

func hasRank(t *program.Tracer, p Param, rank int) bool {
	return t.Require(t.Owns(p.get()), "its parameter is not one that this model declared") &&
		t.Require(len(p.get().Shape) == rank, "%s has shape %v, want %s",
			p.get().Name, p.get().Shape, [...]string{1: "a vector", 2: "a matrix"}[rank])
}

// Input starts a model that takes a node of a graph in place of token ids: see
// nn.Model.Apply.
func (b *Builder) Input(width int) Value {
	t := b.enter("Input")
	if !t.Require(t.Program.Input == nil, "the model has an Input already") || !isWidth(t, width) {
		return Value{}
	}
	return valueOf(t.Input(width))
}

func isWidth(t *program.Tracer, width int) bool {
	return t.Require(width >= 1 && width <= program.MaxWidth, "its width is %d, want 1 to %d", width, program.MaxWidth)
}
