//go:build gpu

package kernels

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"flag"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var everyVariant = flag.Bool("every-variant", false, "compile every variant for every compute capability")

// card is a compute capability, and the most shared memory that it allows a block.
type card struct {
	major, minor, sharedKiB int

	// wholeIn is the version of CUDA under which the card has every variant compiled, so that each version
	// compiles them all for some card. Otherwise it takes one variant of each source. A card without a
	// version needs no more, since one of the others has its instructions in less room.
	wholeIn int
}

var cards = []card{
	{7, 5, 64, 13}, {8, 0, 163, 0}, {8, 6, 99, 12}, {8, 9, 99, 0},
	{9, 0, 227, 0}, {10, 0, 227, 0}, {12, 0, 99, 13},
}

const (
	registersPerBlock = 64 << 10 // on all of them
	unboundedThreads  = 512      // the most that a kernel without __launch_bounds__ is given
	mostLocalBytes    = 1024     // attention keeps its totals there on purpose; more than this would be spills
)

func TestEveryModuleFitsEveryCard(t *testing.T) {
	for _, c := range cards {
		arch := Arch(c.major, c.minor)
		t.Run(arch, func(t *testing.T) {
			if err := CheckArch(c.major, c.minor); err != nil {
				t.Skip(err)
			}
			whole := strings.HasPrefix(compiler(), "NVRTC "+strconv.Itoa(c.wholeIn)+".")
			modules := Modules(arch)
			require.NotEmpty(t, modules)
			for i, m := range modules {
				lastOfSource := i+1 == len(modules) || modules[i+1].File != m.File
				if *everyVariant || whole || lastOfSource || targetLine.MatchString(m.text()) {
					t.Run(m.String(), func(t *testing.T) { c.check(t, m) })
				}
			}
		})
	}
}

func (c card) check(t *testing.T, m Module) {
	t.Parallel()
	cubin, err := newProgram(m, Arch(c.major, c.minor)).compile()
	require.NoError(t, err)
	for name, n := range c.needsOf(t, cubin) {
		t.Logf("%s: %+v", name, *n)
		const granule = 8
		registers := (n.registers + granule - 1) / granule * granule
		assert.LessOrEqual(t, registers*n.threads, registersPerBlock, "the registers of %s", name)
		assert.LessOrEqual(t, n.shared, c.sharedKiB<<10, "the shared memory of %s", name)
		assert.LessOrEqual(t, n.local, mostLocalBytes, "the local memory of %s", name)
	}
}

func TestNeedsAreReadFromTheCubin(t *testing.T) {
	for _, c := range []card{{major: 8, minor: 6}, {major: 9}} {
		t.Run(Arch(c.major, c.minor), c.testNeeds)
	}
}

func (c card) testNeeds(t *testing.T) {
	p := newProgram(Module{File: "memory.cu"}, Arch(c.major, c.minor))
	p.text = `#include "mma.cuh"
		KERNEL __launch_bounds__(96) greedy(int* x) {
			__shared__ int fixed[250];
			int own[100];
			for (int i = 0; i < 100; i++) own[x[i]] = fixed[x[i]]++;
			*x = own[*x] + sharedMemory<int[30000]>()[*x];
		}`
	cubin, err := p.compile()
	require.NoError(t, err)
	n := c.needsOf(t, cubin)["greedy"]
	require.NotNil(t, n)
	assert.Equal(t, 96, n.threads)
	assert.InDelta(t, 121000, n.shared, 128)
	assert.Equal(t, 400, n.local)
	assert.Positive(t, n.registers)
}

// needs are those of a kernel: registers and bytes of local memory for each thread, and shared bytes for a block.
type needs struct{ threads, registers, local, shared int }

// reservedInCubin is the driver's own shared memory, which newer cubins count and a block's limit does not.
func (c card) reservedInCubin() int {
	if c.major >= 9 {
		return 1024
	}
	return 0
}

// dynamicShared matches the variable of sharedMemory in mma.cuh.
var dynamicShared = regexp.MustCompile(`dynamicSharedBytesILi(\d+)E`)

// The attributes in a cubin's .nv.info sections.
const (
	mostThreadsAttribute = 0x05
	frameAttribute       = 0x11
	registersAttribute   = 0x2f
)

// needsOf gives each kernel of a module the most dynamic shared memory that any of them has.
func (c card) needsOf(t *testing.T, cubin []byte) map[string]*needs {
	const versionField = 20 // where CUDA 12 puts its own version, which package elf refuses
	binary.LittleEndian.PutUint32(cubin[versionField:], uint32(elf.EV_CURRENT))
	file, err := elf.NewFile(bytes.NewReader(cubin))
	require.NoError(t, err)
	symbols, err := file.Symbols()
	require.NoError(t, err)
	dynamic := 0
	for _, symbol := range symbols {
		if match := dynamicShared.FindStringSubmatch(symbol.Name); match != nil {
			size, err := strconv.Atoi(match[1])
			require.NoError(t, err)
			dynamic = max(dynamic, size)
		}
	}
	kernels := map[string]*needs{}
	for _, section := range file.Sections {
		name, ok := strings.CutPrefix(section.Name, ".nv.info.")
		if !ok {
			continue
		}
		n := &needs{threads: unboundedThreads, shared: dynamic}
		for _, bounds := range attributes(t, section, mostThreadsAttribute) {
			n.threads = bounds[0]
		}
		if fixed := file.Section(".nv.shared." + name); fixed != nil {
			n.shared += int(fixed.Size) - c.reservedInCubin()
		}
		kernels[name] = n
	}
	// These name a symbol, counting from 1, and then give its value.
	for _, pair := range attributes(t, file.Section(".nv.info"), registersAttribute) {
		kernels[symbols[pair[0]-1].Name].registers = pair[1]
	}
	for _, pair := range attributes(t, file.Section(".nv.info"), frameAttribute) {
		if n := kernels[symbols[pair[0]-1].Name]; n != nil {
			n.local = pair[1]
		}
	}
	return kernels
}

// attributes returns the first two words of each attribute of one kind. An attribute is a byte for its
// format, one for its kind, and two that hold either its value or the length of what follows.
func attributes(t *testing.T, section *elf.Section, kind byte) (found [][2]int) {
	if section == nil {
		return nil
	}
	const longFormat = 4
	data, err := section.Data()
	require.NoError(t, err)
	for len(data) > 0 {
		length := 0
		if data[0] == longFormat {
			length = int(binary.LittleEndian.Uint16(data[2:]))
		}
		if data[1] == kind {
			found = append(found, [2]int{
				int(binary.LittleEndian.Uint32(data[4:])), int(binary.LittleEndian.Uint32(data[8:])),
			})
		}
		data = data[4+length:]
	}
	return found
}
