//go:build gpu

package cuda

import (
	"github.com/logitless/logitless/internal/cuda/driver"
	"github.com/logitless/logitless/internal/cuda/kernels"
	"github.com/logitless/logitless/internal/kernel"
)

const (
	convolutionColumns = 4  // COLUMNS in convolution.cu
	convolutionRows    = 16 // of a slice: no fewer than a state has, so that only the first reads it
	convolutionGroups  = 128
)

// convolutionParams is Convolution in convolution.cu.
type convolutionParams struct {
	Y, X, States            matrix
	Weight, Pieces, Slices  driver.Ptr
	SliceCount, Width, Taps int
}

// convolutionGradParams is ConvolutionGrad in convolution.cu.
type convolutionGradParams struct {
	Forward convolutionParams
	DX, DY  matrix
	Partial driver.Ptr
	Groups  int
}

var convolutionModule = kernels.Module{File: "convolution.cu"}

func (b *Backend) convolutionParams(c *driver.Call, job *kernel.ConvolutionJob) convolutionParams {
	// The spans of a recording have one row each, so their slices never change.
	slices := kernel.Slices(job.Pieces(make([]kernel.Piece, job.Len())), convolutionRows)
	return convolutionParams{
		Y: b.either(c, job.Y), X: b.either(c, job.X), States: operand(c, job.States, kernel.Float32),
		Weight: float32s(c, job.Weight), Pieces: piecesOf(c, job.Sequences), Slices: driver.Table(c, slices),
		SliceCount: len(slices), Width: job.X.Cols, Taps: job.Taps(),
	}
}

// Convolution implements kernel.Layers.
func (b *Backend) Convolution(job kernel.ConvolutionJob) error {
	return b.do(func(c *driver.Call) {
		p := b.convolutionParams(c, &job)
		grid := awaiting(cells(p.SliceCount, p.Width, convolutionColumns))
		driver.LaunchStruct(c, convolutionModule.Kernel("convolve"), grid, p)
	})
}

// ConvolutionGrad implements kernel.Layers.
func (b *Backend) ConvolutionGrad(job kernel.ConvolutionGradJob) error {
	return b.do(func(c *driver.Call) {
		p := convolutionGradParams{
			Forward: b.convolutionParams(c, &job.ConvolutionJob), DX: b.either(c, job.DX), DY: b.either(c, job.DY),
			Partial: c.Scratch(convolutionGroups * job.DWeight.Size())[0],
		}
		p.Groups = min(p.Forward.SliceCount, convolutionGroups)
		grid := cells(p.Groups, p.Forward.Width, convolutionColumns)
		driver.LaunchStruct(c, convolutionModule.Kernel("convolveGrad"), grid, p)
		addColumns(c, job.DWeight, p.Partial, p.Groups)
	})
}
