//go:build gpu

// Package kernels holds the CUDA sources and turns them into machine code with
// NVRTC. It needs no GPU, so its test can compile every source anywhere.
//
// Each .cu file in this folder is a module, and may include the .cuh files but
// no header of CUDA's. Two kinds of comment line tell how to build it:
//
//	// variant T: float bf16     one module for each value of the macro T
//	// target: sm_90a            for this architecture only
//
// The lines of several macros give every combination, and a further line of one macro adds to its values.
package kernels

import (
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

//go:embed *.cu *.cuh
var sources embed.FS

var (
	variantLine = regexp.MustCompile(`(?m)^// variant (\w+): (.+)$`)
	targetLine  = regexp.MustCompile(`(?m)^// target: (\w+)`)
)

// Module is one variant of one source file.
type Module struct {
	File    string // such as "memory.cu"
	Defines string // such as "T=float WIDTH=64", in the order of the variant lines

	rowOp string // a user's source, in the place of the file's
}

// RowOp returns the module of a kernel.RowOp's source. Its kernels are in rowop.cuh.
func RowOp(source string) Module { return Module{File: "RowOp.cu", rowOp: source} }

func (m Module) text() string {
	if m.rowOp != "" {
		return "#include \"rowop.cuh\"\n#line 1\n" + m.rowOp
	}
	return read(m.File)
}

func (m Module) String() string { return strings.TrimSpace(m.File + " " + m.Defines) }

// Kernel returns the extern "C" function of that name in m.
func (m Module) Kernel(name string) Kernel { return Kernel{m, name} }

// Kernel is a function that can be launched.
type Kernel struct {
	Module Module
	Name   string
}

// Arch returns NVRTC's name for a compute capability. Hopper's includes the
// instructions that only it has.
func Arch(major, minor int) string {
	if major == 9 && minor == 0 {
		return "sm_90a"
	}
	return fmt.Sprintf("sm_%d%d", major, minor)
}

// Modules lists every module that can be built for arch.
func Modules(arch string) []Module {
	var all []Module
	for _, file := range glob("*.cu") {
		all = append(all, variants(file, arch)...)
	}
	return all
}

func variants(file, arch string) []Module {
	text := read(file)
	if target := targetLine.FindStringSubmatch(text); target != nil && target[1] != arch {
		return nil
	}
	var macros []string
	values := map[string][]string{}
	for _, line := range variantLine.FindAllStringSubmatch(text, -1) {
		macros = append(macros, line[1])
		values[line[1]] = append(values[line[1]], strings.Fields(line[2])...)
	}
	modules := []Module{{File: file}}
	for _, macro := range slices.Compact(macros) {
		var longer []Module
		for _, m := range modules {
			for _, value := range values[macro] {
				defines := strings.TrimSpace(m.Defines + " " + macro + "=" + value)
				longer = append(longer, Module{File: file, Defines: defines})
			}
		}
		modules = longer
	}
	return modules
}

// CheckArch returns an error if the NVRTC at hand cannot compile for a compute capability.
func CheckArch(major, minor int) error {
	capability := 10*major + minor
	known := supportedCapabilities()
	if slices.Contains(known, capability) {
		return nil
	}
	toolkit := "a newer CUDA toolkit"
	if version, ok := firstToolkit[capability]; ok {
		toolkit = "CUDA " + version + " or later"
	}
	return fmt.Errorf("%s cannot compile for compute capability %d.%d: build and run with %s",
		compiler(), major, minor, toolkit)
}

// firstToolkit is the first CUDA to know each capability that 12.1 does not.
var firstToolkit = map[int]string{100: "12.8", 101: "12.8", 120: "12.8", 103: "12.9", 121: "12.9", 110: "13.0"}

// Build returns m as a cubin for arch, and whether it had to be compiled
// because the cache on disk lacked a sound copy.
func Build(m Module, arch string) (cubin []byte, compiled bool, err error) {
	// Refusing what is not declared means that the test has compiled all that can run.
	if m.rowOp == "" && !slices.Contains(Modules(arch), m) {
		return nil, false, fmt.Errorf("no kernel module %q is declared for %s", m, arch)
	}
	p := newProgram(m, arch)
	entry := cacheEntry(p)
	if cubin, ok := entry.load(); ok {
		return cubin, false, nil
	}
	if cubin, err = p.compile(); err != nil {
		return nil, false, fmt.Errorf("compiling %s for %s: %w", m, arch, err)
	}
	entry.store(cubin)
	return cubin, true, nil
}

// glob and read cannot fail: the patterns are constant and the files embedded.

func glob(pattern string) []string {
	names, _ := fs.Glob(sources, pattern)
	return names
}

func read(file string) string {
	text, _ := sources.ReadFile(file)
	return string(text)
}
