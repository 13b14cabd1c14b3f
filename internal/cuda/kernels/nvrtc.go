//go:build gpu

package kernels

// gorgonia.org/cu/nvrtc gives PTX only. A cubin loads faster, and also under a
// driver that is older than the toolkit.

// #cgo LDFLAGS: -lnvrtc -L/usr/local/cuda/lib64
// #cgo CFLAGS: -I/usr/local/cuda/include
// #include <stdlib.h>
// #include <nvrtc.h>
import "C"

import (
	"fmt"
	"strings"
	"unsafe"
)

// program is everything that decides what the compiler emits.
type program struct {
	compiler             string
	file, text           string
	headers, headerTexts []string
	options              []string
}

func compiler() string {
	var major, minor C.int
	C.nvrtcVersion(&major, &minor)
	return fmt.Sprintf("NVRTC %d.%d", major, minor)
}

// supportedCapabilities returns ten times each compute capability that the compiler knows.
func supportedCapabilities() []int {
	var count C.int
	C.nvrtcGetNumSupportedArchs(&count)
	archs := make([]C.int, count)
	C.nvrtcGetSupportedArchs(unsafe.SliceData(archs))
	capabilities := make([]int, count)
	for i, arch := range archs {
		capabilities[i] = int(arch)
	}
	return capabilities
}

func newProgram(m Module, arch string) program {
	p := program{
		compiler: compiler(),
		file:     m.File,
		text:     m.text(),
		headers:  glob("*.cuh"),
		options:  []string{"--gpu-architecture=" + arch, "--std=c++17"},
	}
	for _, header := range p.headers {
		p.headerTexts = append(p.headerTexts, read(header))
	}
	// Not with -D, which would also reach NVRTC's built-in header, where T names template parameters.
	for _, define := range strings.Fields(m.Defines) {
		p.text = "#define " + strings.Replace(define, "=", " ", 1) + "\n#line 1\n" + p.text
	}
	return p
}

func (p program) compile() ([]byte, error) {
	startCompiler()
	var owned []*C.char
	defer func() {
		for _, s := range owned {
			C.free(unsafe.Pointer(s))
		}
	}()
	cStrings := func(list ...string) **C.char {
		array := make([]*C.char, len(list))
		for i, s := range list {
			array[i] = C.CString(s)
		}
		owned = append(owned, array...)
		return unsafe.SliceData(array)
	}

	var handle C.nvrtcProgram
	status := C.nvrtcCreateProgram(&handle, *cStrings(p.text), *cStrings(p.file),
		C.int(len(p.headers)), cStrings(p.headerTexts...), cStrings(p.headers...))
	if status != C.NVRTC_SUCCESS {
		return nil, p.failure(status, "")
	}
	defer C.nvrtcDestroyProgram(&handle)

	var size C.size_t
	status = C.nvrtcCompileProgram(handle, C.int(len(p.options)), cStrings(p.options...))
	if status != C.NVRTC_SUCCESS {
		C.nvrtcGetProgramLogSize(handle, &size)
		log := make([]C.char, size+1)
		C.nvrtcGetProgramLog(handle, &log[0])
		return nil, p.failure(status, C.GoString(&log[0]))
	}
	if status = C.nvrtcGetCUBINSize(handle, &size); status != C.NVRTC_SUCCESS {
		return nil, p.failure(status, "")
	}
	cubin := make([]byte, size)
	status = C.nvrtcGetCUBIN(handle, (*C.char)(unsafe.Pointer(unsafe.SliceData(cubin))))
	if status != C.NVRTC_SUCCESS {
		return nil, p.failure(status, "")
	}
	return cubin, nil
}

func (p program) failure(status C.nvrtcResult, log string) error {
	return fmt.Errorf("%s: %s", p.compiler, strings.TrimSpace(C.GoString(C.nvrtcGetErrorString(status))+"\n"+log))
}
