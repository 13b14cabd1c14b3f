package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/ir"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
	"github.com/mmcloughlin/avo/reg"
)

// x86 is AVX2 with FMA, or AVX-512F. It leaves the general registers to avo.
type x86 struct {
	target
	c         *build.Context
	double    bool
	gprs      []reg.Register
	constants []op.Mem
	data      map[uint32]op.Mem
}

func newX86(t target) machine {
	return &x86{target: t, c: build.NewContext(), data: map[uint32]op.Mem{}}
}

func (m *x86) isAVX512() bool { return m.vectorBytes == 64 }

func (m *x86) Begin(name, params string, elementBytes int) {
	m.double = elementBytes == 8
	m.gprs = []reg.Register{nil}
	m.c.Function(name)
	m.c.Attributes(attr.NOSPLIT)
	m.c.SignatureExpr("func(" + params + ")")
}

func (m *x86) End() {
	m.c.VZEROUPPER()
	m.c.RET()
}

func (m *x86) Assembly() (string, error) {
	file, err := m.c.Result()
	if err != nil {
		return "", err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return "", err
	}
	text, err := printer.NewGoAsm(printer.Config{Name: "avo"}).Print(file)
	_, body, _ := strings.Cut(string(text), "\n\n") // without avo's own header
	return body, err
}

func (m *x86) newGPR() (gpr, reg.Register) {
	r := m.c.GP64()
	m.gprs = append(m.gprs, r)
	return gpr(len(m.gprs) - 1), r
}

func (m *x86) mem(a addr) op.Mem {
	if a.index == 0 {
		return op.Mem{Base: m.gprs[a.base], Disp: a.offset}
	}
	return op.Mem{Base: m.gprs[a.base], Index: m.gprs[a.index], Scale: 1, Disp: a.offset}
}

func part(v vec, size reg.Spec) reg.Register { return reg.Vector.Lookup(reg.Index(v), size) }

// vector returns a register that holds v.
func (m *x86) vector(v vec) reg.Register {
	if v < 0 {
		own := m.vector(vec(m.registers - 1))
		m.c.VBROADCASTSS(m.constants[^v], own)
		return own
	}
	if m.isAVX512() {
		return part(v, reg.S512)
	}
	return part(v, reg.S256)
}

// pick chooses an instruction by the element type.
func (m *x86) pick(single, double func(...op.Op)) func(...op.Op) {
	if m.double {
		return double
	}
	return single
}

func location(c gotypes.Component) op.Mem {
	basic, err := c.Resolve()
	if err != nil {
		panic(err)
	}
	return basic.Addr
}

func (m *x86) Param(name string, length bool) gpr {
	p := m.c.Param(name)
	if length {
		p = p.Len()
	} else if _, err := p.Resolve(); err != nil {
		p = p.Base()
	}
	id, r := m.newGPR()
	m.c.Load(p, r)
	return id
}

// BroadcastParam goes through VMOVSS, since go vet takes a broadcast to read a whole vector.
func (m *x86) BroadcastParam(dst vec, name string) {
	m.c.VMOVSS(location(m.c.Param(name)), part(dst, reg.S128))
	m.c.VBROADCASTSS(part(dst, reg.S128), m.vector(dst))
}

func (m *x86) Constant(value float32, fresh func() vec) vec {
	bits := math.Float32bits(value)
	if _, ok := m.data[bits]; !ok {
		m.data[bits] = m.c.ConstData(fmt.Sprintf("f32_%08x", bits), op.U32(bits))
	}
	if !m.isAVX512() {
		m.constants = append(m.constants, m.data[bits])
		return ^vec(len(m.constants) - 1)
	}
	v := fresh()
	m.c.VBROADCASTSS(m.data[bits], m.vector(v))
	return v
}

func (m *x86) Integer(n int) gpr {
	id, r := m.newGPR()
	m.c.MOVQ(op.I32(n), r)
	return id
}

func (m *x86) Copy(r gpr) gpr {
	id, dst := m.newGPR()
	m.c.MOVQ(m.gprs[r], dst)
	return id
}

func (m *x86) Advance(r, by gpr)      { m.c.ADDQ(m.gprs[by], m.gprs[r]) }
func (m *x86) AdvanceBy(r gpr, n int) { m.c.ADDQ(op.I32(n), m.gprs[r]) }
func (m *x86) ShiftLeft(r gpr, n int) { m.c.SHLQ(op.U8(n), m.gprs[r]) }
func (m *x86) Label(name string)      { m.c.Label(name) }
func (m *x86) Jump(label string)      { m.c.JMP(op.LabelRef(label)) }

func (m *x86) JumpIfBelow(r gpr, n int, label string) {
	m.c.CMPQ(m.gprs[r], op.I32(n))
	m.c.JLT(op.LabelRef(label))
}

func (m *x86) CountDown(r gpr, label string) {
	m.c.DECQ(m.gprs[r])
	m.c.JNE(op.LabelRef(label))
}

// transfer returns the instruction and the register that move an extent of v.
func (m *x86) transfer(v vec, e extent) (func(...op.Op), reg.Register) {
	switch e {
	case single:
		return m.c.VMOVSS, part(v, reg.S128)
	case quad:
		return m.c.VMOVUPS, part(v, reg.S128)
	default:
		return m.c.VMOVUPS, m.vector(v)
	}
}

func (m *x86) Load(dst vec, from addr, e extent) {
	move, r := m.transfer(dst, e)
	move(m.mem(from), r)
}

func (m *x86) Store(to addr, src vec, e extent) {
	move, r := m.transfer(src, e)
	move(r, m.mem(to))
}

func (m *x86) InsertQuad(dst vec, quad int, from addr) {
	r := m.vector(dst)
	if m.isAVX512() {
		m.c.VINSERTF32X4(op.U8(quad), m.mem(from), r, r)
	} else {
		m.c.VINSERTF128(op.U8(quad), m.mem(from), r, r)
	}
}

func (m *x86) Broadcast(dst vec, from addr) {
	m.pick(m.c.VBROADCASTSS, m.c.VBROADCASTSD)(m.mem(from), m.vector(dst))
}

func (m *x86) Prefetch(a addr, soon bool) {
	if soon {
		m.c.PREFETCHT0(m.mem(a))
	} else {
		m.c.PREFETCHT1(m.mem(a))
	}
}

func (m *x86) Zero(dst vec) {
	r := m.vector(dst)
	if m.isAVX512() {
		m.c.VPXORD(r, r, r)
	} else {
		m.c.VXORPS(r, r, r)
	}
}

func (m *x86) Move(dst, src vec) {
	if src < 0 {
		m.c.VBROADCASTSS(m.constants[^src], m.vector(dst))
	} else {
		m.c.VMOVAPS(m.vector(src), m.vector(dst))
	}
}

func (m *x86) Do(o operation, dst, a, b vec) {
	if o == dotPairs {
		m.dotPairs(dst, a, b)
		return
	}
	c := m.c
	instruction := [...]func(...op.Op){
		add: m.pick(c.VADDPS, c.VADDPD), mulAdd: m.pick(c.VFMADD231PS, c.VFMADD231PD),
		sub: c.VSUBPS, mul: c.VMULPS, div: c.VDIVPS, maximum: c.VMAXPS, minimum: c.VMINPS,
		zipLow: c.VUNPCKLPS, zipHigh: c.VUNPCKHPS, mulSub: c.VFNMADD231PS, horner: c.VFMADD213PS,
		and: m.and, addInteger: c.VPADDD,
	}[o]
	instruction(m.vector(b), m.vector(a), m.vector(dst))
}

func (m *x86) KeepIfPositive(v, test vec) {
	const greater = op.U8(0x1e)
	own := vec(m.registers - 1)
	m.Zero(own)
	if m.isAVX512() {
		m.c.VCMPPS(greater, m.vector(own), m.vector(test), reg.K1)
		m.c.VMOVAPS_Z(m.vector(v), reg.K1, m.vector(v))
		return
	}
	m.c.VCMPPS(greater, m.vector(own), m.vector(test), m.vector(test))
	m.c.VANDPS(m.vector(test), m.vector(v), m.vector(v))
}

func (m *x86) Sqrt(dst, src vec) { m.c.VSQRTPS(m.vector(src), m.vector(dst)) }

func (m *x86) Shift(dst, src vec, n int) {
	if n < 0 {
		m.c.VPSRLD(op.U8(-n), m.vector(src), m.vector(dst))
	} else {
		m.c.VPSLLD(op.U8(n), m.vector(src), m.vector(dst))
	}
}

func (m *x86) and(operands ...op.Op) {
	if m.isAVX512() {
		m.c.VPANDD(operands...)
	} else {
		m.c.VPAND(operands[0], operands[1], operands[2])
	}
}

// dotPairs encodes VDPBF16PS, which Go's assembler lacks.
func (m *x86) dotPairs(dst, a, b vec) {
	inverted := func(v vec, bit int) int { return int(^v >> bit & 1) }
	prefix := 0x62 | (inverted(dst, 3)<<7|inverted(b, 4)<<6|inverted(b, 3)<<5|inverted(dst, 4)<<4|2)<<8 |
		(int(^a&15)<<3|6)<<16 | (0x40|inverted(a, 4)<<3)<<24
	m.c.Commentf("VDPBF16PS Z%d, Z%d, Z%d", b, a, dst)
	m.c.Instruction(&ir.Instruction{Opcode: "LONG", Operands: []op.Op{op.U32(prefix)}})
	m.c.Instruction(&ir.Instruction{Opcode: "WORD", Operands: []op.Op{op.U16(0x52 | (0xc0|dst&7<<3|b&7)<<8)}})
}

func (m *x86) FillIfNaN(v, test vec) {
	const unordered, allOnes = op.U8(3), op.U8(0xff)
	r, t := m.vector(v), m.vector(test)
	if m.isAVX512() {
		m.c.VCMPPS(unordered, t, t, reg.K1)
		m.c.VPTERNLOGD(allOnes, r, r, reg.K1, r)
		return
	}
	m.c.VCMPPS(unordered, t, t, t)
	m.c.VORPS(t, r, r)
}

func (m *x86) LoadHalves(dst vec, from addr) { m.c.VPMOVZXWD(m.mem(from), m.vector(dst)) }

func (m *x86) StoreHalves(to addr, src, tmp vec) {
	if m.isAVX512() {
		m.c.VPMOVDW(m.vector(src), m.mem(to))
		return
	}
	low, high := part(src, reg.S128), part(tmp, reg.S128)
	m.c.VEXTRACTI128(op.U8(1), m.vector(src), high)
	m.c.VPACKUSDW(high, low, low)
	m.c.VMOVUPS(low, m.mem(to))
}

func (m *x86) SumLanes(v, tmp vec) {
	x, y, t := part(v, reg.S128), part(v, reg.S256), part(tmp, reg.S128)
	if m.isAVX512() {
		m.c.VEXTRACTF64X4(op.U8(1), m.vector(v), part(tmp, reg.S256))
		m.c.VADDPS(part(tmp, reg.S256), y, y)
	}
	m.c.VEXTRACTF128(op.U8(1), y, t)
	m.c.VADDPS(t, x, x)
	m.c.VMOVHLPS(x, x, t)
	m.c.VADDPS(t, x, x)
	m.c.VMOVSHDUP(x, t)
	m.c.VADDPS(t, x, x)
}

func (m *x86) MulAddScalar(sums, b []vec, from addr, tmp vec) {
	if m.isAVX512() && len(b) == 1 {
		m.pick(m.c.VFMADD231PS_BCST, m.c.VFMADD231PD_BCST)(m.mem(from), m.vector(b[0]), m.vector(sums[0]))
		return
	}
	m.Broadcast(tmp, from)
	for i, sum := range sums {
		m.Do(mulAdd, sum, tmp, b[i])
	}
}
