//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// Go's assembler lacks AMX. These take tile registers by number, and R8 to R15 by
// theirs less 8. A register's rows lie at (base) + i·(stride).
#define LDTILECFG_AX BYTE $0xc4; BYTE $0xe2; BYTE $0x78; BYTE $0x49; BYTE $0x00
#define STTILECFG_CX BYTE $0xc4; BYTE $0xe2; BYTE $0x79; BYTE $0x49; BYTE $0x01
#define TILEZERO(t) BYTE $0xc4; BYTE $0xe2; BYTE $0x7b; BYTE $0x49; BYTE $(0xc0|(t<<3))
#define TDPBF16PS(c, a, b) BYTE $0xc4; BYTE $0xe2; BYTE $(2|((15-b)<<3)); BYTE $0x5c; BYTE $(0xc0|(c<<3)|a)
#define TRANSFER(kind, t, offset, base, stride) BYTE $0xc4; BYTE $0x82; BYTE $kind; BYTE $0x4b; BYTE $(0x44|(t<<3)); BYTE $((stride<<3)|base); BYTE $offset
#define TILELOAD(t, offset, base, stride) TRANSFER(0x7b, t, offset, base, stride)
#define TILESTREAM(t, offset, base, stride) TRANSFER(0x79, t, offset, base, stride)
#define TILESTORE(t, offset, base, stride) TRANSFER(0x7a, t, offset, base, stride)

// TOP (R8) and BOTTOM (R9) are the two halves of a or c, with the stride R10. b is at R11, with the stride R12.
#define TOP 0
#define BOTTOM 1
#define STRIDE 2
#define B 3
#define LDB 4

#define HALVES(matrix, stride) \
	MOVQ matrix(DI), R8; \
	MOVQ stride(DI), R10; \
	MOVQ R10, R9; \
	SHLQ $4, R9; \
	ADDQ R8, R9

// func amxMultiply(call *amxCall)
TEXT ·amxMultiply(SB), NOSPLIT, $64-8
	MOVQ call+0(FP), DI

	// The configuration belongs to the thread, and takes long to load.
	MOVQ      amxCall_config(DI), AX
	LEAQ      current-64(SP), CX
	STTILECFG_CX
	VMOVDQU32 (CX), Z0
	VPCMPD    $4, (AX), Z0, K1
	KORTESTW  K1, K1
	VZEROUPPER
	JEQ       configured
	LDTILECFG_AX

configured:
	MOVBLZX amxCall_tall(DI), AX
	MOVBLZX amxCall_broad(DI), BX
	HALVES(amxCall_addend, amxCall_ldc)
	TESTQ   R8, R8
	JNE     addend
	TILEZERO(0)
	TILEZERO(1)
	TILEZERO(2)
	TILEZERO(3)
	JMP     start

addend:
	TILELOAD(0, 0, TOP, STRIDE)
	TESTL BX, BX
	JEQ   addendBottom
	TILELOAD(1, 64, TOP, STRIDE)

addendBottom:
	TESTL AX, AX
	JEQ   start
	TILELOAD(2, 0, BOTTOM, STRIDE)
	TESTL BX, BX
	JEQ   start
	TILELOAD(3, 64, BOTTOM, STRIDE)

start:
	HALVES(amxCall_a, amxCall_lda)
	MOVQ amxCall_b(DI), R11
	MOVQ amxCall_ldb(DI), R12
	MOVQ amxCall_rounds(DI), CX
	MOVQ amxCall_fetch(DI), SI
	MOVQ SI, DX
	MOVQ amxCall_fetchStride(DI), R13
	LEAQ (R13)(R13*2), R15

round:
	TILELOAD(6, 0, B, LDB)
	TILESTREAM(4, 0, TOP, STRIDE)
	TDPBF16PS(0, 4, 6)
	TESTL BX, BX
	JEQ   bottom
	TILELOAD(7, 64, B, LDB)
	TDPBF16PS(1, 4, 7)

bottom:
	TESTL AX, AX
	JEQ   advance
	TILESTREAM(5, 0, BOTTOM, STRIDE)
	TDPBF16PS(2, 5, 6)
	TESTL BX, BX
	JEQ   advance
	TDPBF16PS(3, 5, 7)

advance:
	ADDQ $64, R8
	ADDQ $64, R9
	LEAQ (R11)(R12*8), R11
	LEAQ (R11)(R12*8), R11
	ADDQ amxCall_fetchEach(DI), DX
	JMP  more

fetch:
	PREFETCHT1 (SI)
	PREFETCHT1 (SI)(R13*1)
	PREFETCHT1 (SI)(R13*2)
	PREFETCHT1 (SI)(R15*1)
	ADDQ       $64, SI

more:
	CMPQ SI, DX
	JCS  fetch
	DECQ CX
	JNE  round

	HALVES(amxCall_c, amxCall_ldc)
	TILESTORE(0, 0, TOP, STRIDE)
	TESTL BX, BX
	JEQ   storeBottom
	TILESTORE(1, 64, TOP, STRIDE)

storeBottom:
	TESTL AX, AX
	JEQ   done
	TILESTORE(2, 0, BOTTOM, STRIDE)
	TESTL BX, BX
	JEQ   done
	TILESTORE(3, 64, BOTTOM, STRIDE)

done:
	RET
