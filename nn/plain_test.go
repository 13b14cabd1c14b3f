package nn_test

import (
	"fmt"
	"math"
	"slices"

	"github.com/logitless/logitless/nn"
)

// plain is Llama in float64, one token at a time, on the tensors of a checkpoint.
// It shares nothing with the package or its kernels.
type plain struct {
	nn.Config
	weights map[string][]float64
}

func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}

func times(matrix, x []float64) (y []float64) {
	for row := range slices.Chunk(matrix, len(x)) {
		y = append(y, dot(row, x))
	}
	return y
}

func addTo(x, y []float64, factor float64) {
	for i := range x {
		x[i] += factor * y[i]
	}
}

func logSoftmax(z []float64) []float64 {
	var sum float64
	for _, x := range z {
		sum += math.Exp(x)
	}
	for i := range z {
		z[i] -= math.Log(sum)
	}
	return z
}

func (p plain) norm(x, weight []float64) (y []float64) {
	rms := math.Sqrt(dot(x, x)/float64(len(x)) + p.NormEps)
	for i := range x {
		y = append(y, x[i]/rms*weight[i])
	}
	return y
}

func (p plain) rotate(x []float64, position int) []float64 {
	half := p.HeadDim / 2
	for head := range slices.Chunk(x, p.HeadDim) {
		for i := range half {
			sin, cos := math.Sincos(float64(position) / math.Pow(p.RopeTheta, float64(i)/float64(half)))
			head[i], head[i+half] = head[i]*cos-head[i+half]*sin, head[i+half]*cos+head[i]*sin
		}
	}
	return x
}

func (p plain) attend(query []float64, keys, values [][]float64) []float64 {
	out := make([]float64, len(query))
	head := func(x []float64, h int) []float64 { return x[h*p.HeadDim:][:p.HeadDim] }
	for h := range p.Heads {
		shared := h * p.KVHeads / p.Heads
		var scores []float64
		for _, key := range keys {
			scores = append(scores, dot(head(query, h), head(key, shared))/math.Sqrt(float64(p.HeadDim)))
		}
		for t, logWeight := range logSoftmax(scores) {
			addTo(head(out, h), head(values[t], shared), math.Exp(logWeight))
		}
	}
	return out
}

// logProbs returns that of every token after the first.
func (p plain) logProbs(ids []int) (logProbs []float64) {
	embedding, head := p.weights["model.embed_tokens.weight"], p.weights["lm_head.weight"]
	if p.TiedHead {
		head = embedding
	}
	keys, values := make([][][]float64, p.Layers), make([][][]float64, p.Layers)
	for t, id := range ids[:len(ids)-1] {
		x := slices.Clone(embedding[id*p.Hidden:][:p.Hidden])
		for l := range p.Layers {
			w := func(name string) []float64 { return p.weights[fmt.Sprintf("model.layers.%d.%s.weight", l, name)] }
			h := p.norm(x, w("input_layernorm"))
			keys[l] = append(keys[l], p.rotate(times(w("self_attn.k_proj"), h), t))
			values[l] = append(values[l], times(w("self_attn.v_proj"), h))
			addTo(x, times(w("self_attn.o_proj"), p.attend(p.rotate(times(w("self_attn.q_proj"), h), t), keys[l], values[l])), 1)

			h = p.norm(x, w("post_attention_layernorm"))
			up := times(w("mlp.up_proj"), h)
			for i, gate := range times(w("mlp.gate_proj"), h) {
				up[i] *= gate / (1 + math.Exp(-gate))
			}
			addTo(x, times(w("mlp.down_proj"), up), 1)
		}
		logProbs = append(logProbs, logSoftmax(times(head, p.norm(x, p.weights["model.norm.weight"])))[ids[t+1]])
	}
	return logProbs
}

func (p plain) loss(texts [][]int) (loss float64) {
	for _, ids := range texts {
		for _, logProb := range p.logProbs(ids) {
			loss -= logProb / float64(len(texts)*(len(ids)-1))
		}
	}
	return loss
}

// gradient takes central differences of loss.
func (p plain) gradient(name string, texts [][]int) (gradient []float64) {
	const h = 1e-5
	w := p.weights[name]
	for i, x := range w {
		w[i] = x + h
		above := p.loss(texts)
		w[i] = x - h
		gradient = append(gradient, (above-p.loss(texts))/(2*h))
		w[i] = x
	}
	return gradient
}
