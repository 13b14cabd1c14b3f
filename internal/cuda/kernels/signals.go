//go:build gpu

package kernels

/*
#include <nvrtc.h>
#include <signal.h>

static void compileKeepingSignals(void) {
	const int taken[] = {SIGINT, SIGTERM, SIGXFSZ};
	enum { COUNT = sizeof taken / sizeof *taken };
	struct sigaction before[COUNT];
	for (int i = 0; i < COUNT; i++) sigaction(taken[i], 0, &before[i]);
	nvrtcProgram program;
	if (nvrtcCreateProgram(&program, "", "empty.cu", 0, 0, 0) == NVRTC_SUCCESS) {
		nvrtcCompileProgram(program, 0, 0);
		nvrtcDestroyProgram(&program);
	}
	for (int i = 0; i < COUNT; i++) sigaction(taken[i], &before[i], 0);
}
*/
import "C"

import "sync"

// startCompiler has NVRTC compile nothing. In its first compilation, NVRTC replaces the handlers of three
// signals, and puts them back without the flags that Go needs. Ctrl-C would then crash a run instead of saving it.
var startCompiler = sync.OnceFunc(func() { C.compileKeepingSignals() })
