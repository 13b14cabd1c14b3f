package program

import (
	"fmt"
	"slices"
	"strings"
)

// Block returns the part of p that lies in the named block, as a program with an
// Input. The block must take one value and give one.
func (p *Program) Block(name string) (*Program, error) {
	block := &Program{Context: p.Context, operandType: p.operandType}
	inside := func(ins *instruction) bool { return ins.block == name || strings.HasPrefix(ins.block, name+".") }
	f := flowOf(p.code, p.Output)
	within := func(v *Value) bool { return f.source[v] != nil && inside(f.source[v]) }
	var inputs, outputs []*Value
	note := func(list *[]*Value, v *Value) {
		if v != nil && !slices.Contains(*list, v) {
			*list = append(*list, v)
		}
	}
	for _, ins := range p.code {
		if inside(ins) {
			block.code = append(block.code, ins)
			if e, ok := ins.op.(embed); ok && !e.byPosition {
				return nil, fmt.Errorf("block %q reads token ids, which a node of hidden states does not have", name)
			}
		}
		for _, v := range ins.in {
			if inside(ins) && !within(v) {
				note(&inputs, v)
			} else if !inside(ins) && within(v) {
				note(&outputs, v)
			}
		}
	}
	if within(p.Output) {
		note(&outputs, p.Output)
	}
	switch {
	case block.code == nil:
		return nil, fmt.Errorf("the model has no block %q; %s", name, p.describeBlocks())
	case len(inputs) != 1 || len(outputs) != 1:
		return nil, fmt.Errorf("block %q takes %d values and gives %d, want one of each",
			name, len(inputs), len(outputs))
	}
	block.Input, block.Output = inputs[0], outputs[0]
	return block, nil
}

func (p *Program) describeBlocks() string {
	blocks := slices.DeleteFunc(slices.Clone(p.code), func(ins *instruction) bool { return ins.block == "" })
	if len(blocks) == 0 {
		return "it has none"
	}
	return fmt.Sprintf("its blocks go from %q to %q", blocks[0].block, blocks[len(blocks)-1].block)
}
