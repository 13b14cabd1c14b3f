package hostmem

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// PreferHugePages asks for the whole huge pages within b to be backed as such. That
// spares most page faults, and most misses of the TLB. It changes nothing but speed.
func PreferHugePages(b []byte) {
	const hugePage = 2 << 20
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % hugePage)
	if size := (len(b) - skip) / hugePage * hugePage; size > 0 {
		_ = unix.Madvise(b[skip:][:size], unix.MADV_HUGEPAGE) // a kernel without them refuses
	}
}
