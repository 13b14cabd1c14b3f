package main

import (
	"fmt"
	"go/token"
	"go/types"
	"math"
	"strings"
)

// neon writes arm64 assembly as text. Go's assembler lacks most vector float
// instructions, so those are encoded here.
type neon struct {
	target
	text    strings.Builder
	double  bool
	gprs    gpr // in use
	offsets map[string]int64
	isSlice map[string]bool
}

// encodings are of the 4S forms, with zeros for the registers. Bit 22 makes them 2D.
var encodings = map[operation]struct {
	name string
	word uint32
}{
	add: {"fadd", 0x4e20d400}, sub: {"fsub", 0x4ea0d400}, mul: {"fmul", 0x6e20dc00}, div: {"fdiv", 0x6e20fc00},
	maximum: {"fmax", 0x4e20f400}, minimum: {"fmin", 0x4ea0f400},
	zipLow: {"zip1", 0x4e803800}, zipHigh: {"zip2", 0x4e807800},
	mulAdd: {"fmla", 0x4e20cc00}, mulSub: {"fmls", 0x4ea0cc00}, and: {"and", 0x4e201c00}, addInteger: {"add", 0x4ea08400},
}

func newNEON(t target) machine { return &neon{target: t} }

// String skips R18, which belongs to the platform. R0 is for temporary use.
func (r gpr) String() string {
	if r >= 18 {
		r++
	}
	if r > 25 {
		panic("out of general registers")
	}
	return fmt.Sprintf("R%d", int(r))
}

func (a addr) String() string {
	if a.index != 0 {
		return fmt.Sprintf("(%v)(%v)", a.base, a.index)
	}
	return fmt.Sprintf("%d(%v)", a.offset, a.base)
}

func (m *neon) emit(format string, args ...any) { fmt.Fprintf(&m.text, "\t"+format+"\n", args...) }

// encode emits an instruction on three registers.
func (m *neon) encode(name string, word uint32, dst, a, b vec) {
	if m.double {
		word |= 1 << 22
	}
	m.emit("WORD $0x%08x // %s v%d, v%d, v%d", word|uint32(b)<<16|uint32(a)<<5|uint32(dst), name, dst, a, b)
}

func (m *neon) Begin(name, params string, elementBytes int) {
	signature, err := types.Eval(token.NewFileSet(), nil, token.NoPos, "func("+params+")")
	if err != nil {
		panic(err)
	}
	m.double = elementBytes == 8
	m.gprs = 0
	m.offsets = map[string]int64{}
	m.isSlice = map[string]bool{}

	// Every float32 comes last, so no argument needs padding.
	var size int64
	for p := range signature.Type.(*types.Signature).Params().Variables() {
		m.offsets[p.Name()] = size
		_, m.isSlice[p.Name()] = p.Type().(*types.Slice)
		size += types.SizesFor("gc", m.arch).Sizeof(p.Type())
	}
	fmt.Fprintf(&m.text, "\n// func %s(%s)\nTEXT ·%s(SB), NOSPLIT, $0-%d\n", name, params, name, size)
}

func (m *neon) End() { m.emit("RET") }

func (m *neon) Assembly() (string, error) { return "#include \"textflag.h\"\n" + m.text.String(), nil }

func (m *neon) Param(name string, length bool) gpr {
	offset := m.offsets[name]
	if length {
		name += "_len"
		offset += 8
	} else if m.isSlice[name] {
		name += "_base"
	}
	m.gprs++
	m.emit("MOVD %s+%d(FP), %v", name, offset, m.gprs)
	return m.gprs
}

func (m *neon) BroadcastParam(dst vec, name string) {
	m.emit("FMOVS %s+%d(FP), F%d", name, m.offsets[name], dst)
	m.emit("VDUP V%d.S[0], V%d.S4", dst, dst)
}

func (m *neon) Constant(value float32, fresh func() vec) vec {
	v := fresh()
	m.emit("MOVD $0x%08x, R0 // %g", math.Float32bits(value), value)
	m.emit("VDUP R0, V%d.S4", v)
	return v
}

func (m *neon) Integer(n int) gpr {
	m.gprs++
	m.emit("MOVD $%d, %v", n, m.gprs)
	return m.gprs
}

func (m *neon) Copy(r gpr) gpr {
	m.gprs++
	m.emit("MOVD %v, %v", r, m.gprs)
	return m.gprs
}

func (m *neon) Advance(r, by gpr)      { m.emit("ADD %v, %v", by, r) }
func (m *neon) AdvanceBy(r gpr, n int) { m.emit("ADD $%d, %v", n, r) }
func (m *neon) ShiftLeft(r gpr, n int) { m.emit("LSL $%d, %v", n, r) }
func (m *neon) Label(name string)      { fmt.Fprintf(&m.text, "\n%s:\n", name) }
func (m *neon) Jump(label string)      { m.emit("B %s", label) }

func (m *neon) JumpIfBelow(r gpr, n int, label string) {
	m.emit("CMP $%d, %v", n, r)
	m.emit("BLT %s", label)
}

func (m *neon) CountDown(r gpr, label string) {
	m.emit("SUBS $1, %v", r)
	m.emit("BNE %s", label)
}

// transfer returns the instruction that moves an extent. Its 128-bit form takes no index.
func (m *neon) transfer(a addr, e extent) (string, addr) {
	switch {
	case e == single && m.double:
		return "FMOVD", a
	case e == single:
		return "FMOVS", a
	case a.index != 0:
		m.emit("ADD %v, %v, R0", a.index, a.base)
		return "FMOVQ", addr{}
	default:
		return "FMOVQ", a
	}
}

func (m *neon) Load(dst vec, from addr, e extent) {
	move, from := m.transfer(from, e)
	m.emit("%s %v, F%d", move, from, dst)
}

func (m *neon) Store(to addr, src vec, e extent) {
	move, to := m.transfer(to, e)
	m.emit("%s F%d, %v", move, src, to)
}

func (m *neon) InsertQuad(vec, int, addr) { panic("a vector is one quad") }

func (m *neon) Broadcast(dst vec, from addr) { m.emit("VLD1R (%v), [V%d.S4]", from.base, dst) }

func (m *neon) Prefetch(a addr, soon bool) {
	if soon {
		m.emit("PRFM %v, PLDL1KEEP", a)
	} else {
		m.emit("PRFM %v, PLDL2KEEP", a)
	}
}

func (m *neon) Zero(dst vec)      { m.emit("VMOVI $0, V%d.B16", dst) }
func (m *neon) Move(dst, src vec) { m.emit("VMOV V%d.B16, V%d.B16", src, dst) }

func (m *neon) Do(o operation, dst, a, b vec) {
	if o == horner {
		own := vec(m.registers - 1)
		m.Move(own, b)
		m.Do(mulAdd, own, dst, a)
		m.Move(dst, own)
		return
	}
	m.encode(encodings[o].name, encodings[o].word, dst, a, b)
}

func (m *neon) Sqrt(dst, src vec) {
	m.emit("WORD $0x%08x // fsqrt v%d, v%d", 0x6ea1f800|uint32(src)<<5|uint32(dst), dst, src)
}

func (m *neon) KeepIfPositive(v, test vec) {
	m.emit("WORD $0x%08x // fcmgt v%d, v%d, #0", 0x4ea0c800|uint32(test)<<5|uint32(test), test, test)
	m.emit("VAND V%d.B16, V%d.B16, V%d.B16", test, v, v)
}

func (m *neon) FillIfNaN(v, test vec) {
	m.encode("fcmeq", 0x4e20e400, test, test, test)
	m.encode("orn", 0x4ee01c00, v, v, test)
}

func (m *neon) Shift(dst, src vec, n int) {
	if n < 0 {
		m.emit("VUSHR $%d, V%d.S4, V%d.S4", -n, src, dst)
	} else {
		m.emit("VSHL $%d, V%d.S4, V%d.S4", n, src, dst)
	}
}

func (m *neon) LoadHalves(dst vec, from addr) {
	m.emit("FMOVD %v, F%d", from, dst)
	m.emit("VUXTL V%d.H4, V%d.S4", dst, dst)
}

func (m *neon) StoreHalves(to addr, src, _ vec) {
	m.emit("VUZP1 V%d.H8, V%d.H8, V%d.H8", src, src, src)
	m.emit("FMOVD F%d, %v", src, to)
}

func (m *neon) SumLanes(v, _ vec) {
	for range 2 {
		m.encode("faddp", 0x6e20d400, v, v, v)
	}
}

func (m *neon) MulAddScalar(sums, b []vec, from addr, tmp vec) {
	m.Load(tmp, from, single)
	for i, sum := range sums {
		m.encode("fmla by lane 0", 0x4f801000, sum, b[i], tmp)
	}
}
