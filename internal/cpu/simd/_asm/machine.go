package main

import (
	"fmt"
	"math"
	"math/bits"
	"strings"
)

// vec is a vector register. A negative one is a constant that the machine loads
// when it is used, and an instruction may take only one of those.
type vec int

// gpr is a general register, from 1.
type gpr int

// addr is base + index + offset in bytes. Only x86 takes an index and an offset together.
type addr struct {
	base, index gpr
	offset      int
}

func at(base gpr) addr { return addr{base: base} }

type operation int

const (
	add operation = iota
	sub
	mul
	div
	maximum // keeps a NaN in its second operand
	minimum // likewise
	zipLow  // interleaves the low halves of each quad
	zipHigh
	mulAdd // dst += a·b
	mulSub // dst −= a·b
	horner // dst = dst·a + b
	and
	addInteger
	dotPairs // dst += a·b for each of the two bfloat16 in a lane; AVX-512 only
)

// extent is how much of a vector goes to or from memory. A load zeroes the rest.
type extent int

const (
	whole extent = iota
	single
	quad // 128 bits
)

// machine emits the instructions of one target. Its last vector register is its
// own, except in functions that use neither constants nor horner.
type machine interface {
	Begin(name, params string, elementBytes int)
	End()
	Assembly() (string, error)

	// Param loads an integer, a slice's address, or with length its length.
	Param(name string, length bool) gpr
	BroadcastParam(dst vec, name string)
	Constant(value float32, fresh func() vec) vec

	Integer(n int) gpr
	Copy(r gpr) gpr
	Advance(r, by gpr)
	AdvanceBy(r gpr, n int)
	ShiftLeft(r gpr, n int)
	Label(name string)
	Jump(label string)
	JumpIfBelow(r gpr, n int, label string)
	CountDown(r gpr, label string) // decrements r, and jumps unless it is then 0

	Load(dst vec, from addr, e extent)
	Store(to addr, src vec, e extent)
	InsertQuad(dst vec, quad int, from addr) // a quad after the first
	LoadHalves(dst vec, from addr)           // 16 bits for each lane, extended with zeros
	StoreHalves(to addr, src, tmp vec)       // the inverse, which spoils src
	Broadcast(dst vec, from addr)
	Prefetch(a addr, soon bool) // into the first cache if soon, else the second

	Zero(dst vec)
	Move(dst, src vec)
	Do(op operation, dst, a, b vec)
	Sqrt(dst, src vec)
	KeepIfPositive(v, test vec) // zeroes the other lanes of v, and spoils test
	FillIfNaN(v, test vec)      // sets every bit of those lanes of v, and spoils test
	Shift(dst, src vec, n int)  // the bits of each lane: to the left, or to the right if n is negative
	SumLanes(v, tmp vec)        // into the first lane

	// MulAddScalar adds b[i] times the element in memory to each sums[i].
	MulAddScalar(sums, b []vec, from addr, tmp vec)
}

// generator adds loops and the bookkeeping of a function to a machine.
type generator struct {
	machine
	target
	declarations strings.Builder

	elementBytes int
	vectors      vec // in use
	labels       int
	constants    map[uint32]vec // by their bits
	paired       bool           // the tiles being emitted take pairs of bfloat16
}

// function emits a function, in whose params F stands for the element type, and returns its name.
func (g *generator) function(stem string, elementBytes int, params string, body func()) string {
	name := stem + g.suffix
	params = strings.ReplaceAll(params, "]F", fmt.Sprintf("]float%d", 8*elementBytes))
	g.elementBytes = elementBytes
	g.vectors = 0
	g.labels = 0
	g.constants = map[uint32]vec{}
	fmt.Fprintf(&g.declarations, "\n//go:noescape\nfunc %s(%s)\n", name, params)
	g.Begin(name, strings.ReplaceAll(params, "kernel.BF16", "uint16"), elementBytes)
	body()
	if len(g.constants) > 0 && int(g.vectors) == g.registers {
		panic(name + " takes the machine's own register")
	}
	g.End()
	return name
}

func (g *generator) lanes() int { return g.vectorBytes / g.elementBytes }

func (g *generator) vec() vec {
	if int(g.vectors) == g.registers {
		panic("out of vector registers")
	}
	g.vectors++
	return g.vectors - 1
}

func (g *generator) vecs(n int) (v []vec) {
	for range n {
		v = append(v, g.vec())
	}
	return v
}

func (g *generator) zeros(n int) []vec {
	v := g.vecs(n)
	for _, x := range v {
		g.Zero(x)
	}
	return v
}

// constant must first be called for each value outside any loop.
func (g *generator) constant(value float32) vec {
	key := math.Float32bits(value)
	if _, ok := g.constants[key]; !ok {
		g.constants[key] = g.Constant(value, g.vec)
	}
	return g.constants[key]
}

func (g *generator) param(name string) gpr { return g.Param(name, false) }

// stride loads a number of elements as bytes.
func (g *generator) stride(name string) gpr {
	r := g.param(name)
	g.ShiftLeft(r, bits.TrailingZeros(uint(g.elementBytes)))
	return r
}

func (g *generator) scalar(name string) vec {
	v := g.vec()
	g.BroadcastParam(v, name)
	return v
}

// perLane loads a slice that holds one element for each lane.
func (g *generator) perLane(name string) vec {
	v := g.vec()
	g.Load(v, at(g.param(name)), whole)
	return v
}

func (g *generator) sum(a, b gpr) gpr {
	r := g.Copy(a)
	g.Advance(r, b)
	return r
}

func (g *generator) label(stem string) string {
	g.labels++
	return fmt.Sprint(stem, g.labels)
}

// repeat runs body count > 0 times.
func (g *generator) repeat(count gpr, body func()) {
	loop := g.label("loop")
	g.Label(loop)
	body()
	g.CountDown(count, loop)
}

// consume runs body for as long as it can take n from left.
func (g *generator) consume(left gpr, n int, body func()) {
	loop, done := g.label("loop"), g.label("done")
	g.Label(loop)
	g.JumpIfBelow(left, n, done)
	body()
	g.AdvanceBy(left, -n)
	g.Jump(loop)
	g.Label(done)
}
