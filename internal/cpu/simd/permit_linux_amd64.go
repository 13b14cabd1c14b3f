//go:build !purego

package simd

import "syscall"

// permitAMX asks Linux to save the tile registers of this process, which makes its
// signal frames larger. Linux refuses if any thread's signal stack is too small for that.
func permitAMX() bool {
	const requestPermission, tileData = 0x1023, 18
	_, _, failure := syscall.RawSyscall(syscall.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return failure == 0
}
