package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFeatures(t *testing.T) {
	const source = `package p
		const Size int = 3
		var Err error
		func Map[T comparable](f func(x T) T, all ...T) (n int, err error) { return }
		type Shape interface{ Area(scale float64) float64 }
		type Box struct { Width int; hidden bool; inner }
		func (Box) Empty() bool { return true }
		func (Box) private() {}
		type inner struct{}
		func (*inner) Grow(by int) {}
		type Crate = Box
		type Count uint8`
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", source, 0)
	require.NoError(t, err)
	pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	require.NoError(t, err)
	require.ElementsMatch(t, []string{
		"const Size int = 3",
		"var Err error",
		"func Map[T comparable](func(T) T, ...T) (int, error)",
		"type Shape interface",
		"type Shape interface, Area(float64) float64",
		"type Box struct",
		"type Box struct, Width int",
		"method (Box) Empty() bool",
		"method (*Box) Grow(int)",
		"type Crate = Box",
		"type Count uint8",
	}, features(pkg))
}
