package graph

import (
	"cmp"
	"fmt"
	"math"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

// softmax stands in for SoftMax and LogSoftMax, which start the search for each
// row's largest element from the first element of the whole tensor.
type softmax struct {
	shape tensor.Shape
	along int
	isLog bool
}

// softmaxOf reads the settings of a stock softmax, or of its gradient.
func softmaxOf(n *gorgonia.Node) softmax {
	s := softmax{shape: n.Shape(), along: int(setting(n, "axis").Int()), isLog: setting(n, "isLog").Bool()}
	switch {
	case s.along == -1 && s.shape.IsColVec():
		s.along = 0
	case s.along < 0:
		s.along += len(s.shape)
	}
	return s
}

func (s softmax) forward(operands ...gorgonia.Value) (gorgonia.Value, error) {
	if s.along < 0 || s.along >= len(s.shape) {
		return nil, fmt.Errorf("shape %v has no axis %d", s.shape, s.along)
	}
	if operands[0].Dtype() == tensor.Float32 {
		return softmaxForward[float32](s, operands[0])
	}
	return softmaxForward[float64](s, operands[0])
}

func softmaxForward[F float32 | float64](s softmax, operand gorgonia.Value) (gorgonia.Value, error) {
	x, err := elements(operand, new([]F))
	if err != nil {
		return nil, err
	}
	a := axisOf(s.shape, s.along)
	y := make([]F, len(x))
	for first, end := range a.lines() {
		largest := x[first]
		for i := first; i < end; i += a.inner {
			largest = max(largest, x[i])
		}
		var sum float64
		for i := first; i < end; i += a.inner {
			y[i] = F(math.Exp(float64(x[i] - largest)))
			sum += float64(y[i])
		}
		logSum := F(math.Log(sum))
		for i := first; i < end; i += a.inner {
			if s.isLog {
				y[i] = x[i] - largest - logSum
			} else {
				y[i] /= F(sum)
			}
		}
	}
	return valueOf(y, s.shape), nil
}

// backward takes the softmax's operand, its result and the gradient of that.
func (s softmax) backward(operands ...gorgonia.Value) (gorgonia.Value, error) {
	if operands[0].Dtype() == tensor.Float32 {
		return softmaxBackward[float32](s, operands[1], operands[2])
	}
	return softmaxBackward[float64](s, operands[1], operands[2])
}

func softmaxBackward[F float32 | float64](s softmax, result, upstream gorgonia.Value) (gorgonia.Value, error) {
	y, resultErr := elements(result, new([]F))
	dy, upstreamErr := elements(upstream, new([]F))
	if err := cmp.Or(resultErr, upstreamErr); err != nil {
		return nil, err
	}
	a := axisOf(s.shape, s.along)
	dx := make([]F, len(y))
	for first, end := range a.lines() {
		// dx starts as the gradient of the log-probabilities.
		var sum float64
		for i := first; i < end; i += a.inner {
			dx[i] = dy[i]
			if !s.isLog {
				dx[i] *= y[i]
			}
			sum += float64(dx[i])
		}
		for i := first; i < end; i += a.inner {
			p := float64(y[i])
			if s.isLog {
				p = math.Exp(p)
			}
			dx[i] -= F(p * sum)
		}
	}
	return valueOf(dx, s.shape), nil
}
