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

// block takes the rows of one sequence through layer l, in place.
func (p plain) block(l int, rows [][]float64) {
	w := func(name string) []float64 { return p.weights[fmt.Sprintf("model.layers.%d.%s.weight", l, name)] }
	var keys, values [][]float64
	for t, x := range rows {
		h := p.norm(x, w("input_layernorm"))
		keys = append(keys, p.rotate(times(w("self_attn.k_proj"), h), t))
		values = append(values, times(w("self_attn.v_proj"), h))
		addTo(x, times(w("self_attn.o_proj"), p.attend(p.rotate(times(w("self_attn.q_proj"), h), t), keys, values)), 1)

		h = p.norm(x, w("post_attention_layernorm"))
		up := times(w("mlp.up_proj"), h)
		for i, gate := range times(w("mlp.gate_proj"), h) {
			up[i] *= gate / (1 + math.Exp(-gate))
		}
		addTo(x, times(w("mlp.down_proj"), up), 1)
	}
}

func (p plain) hidden(ids []int) (rows [][]float64) {
	for _, id := range ids {
		rows = append(rows, slices.Clone(p.weights["model.embed_tokens.weight"][id*p.Hidden:][:p.Hidden]))
	}
	for l := range p.Layers {
		p.block(l, rows)
	}
	for t, x := range rows {
		rows[t] = p.norm(x, p.weights["model.norm.weight"])
	}
	return rows
}

// logProbs returns that of every token after the first.
func (p plain) logProbs(ids []int) (logProbs []float64) {
	head := p.weights["lm_head.weight"]
	if p.TiedHead {
		head = p.weights["model.embed_tokens.weight"]
	}
	for t, x := range p.hidden(ids[:len(ids)-1]) {
		logProbs = append(logProbs, logSoftmax(times(head, x))[ids[t+1]])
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

func (p plain) gradient(name string, texts [][]int) []float64 {
	return differences(p.weights[name], func() float64 { return p.loss(texts) })
}

// differences returns the gradient by w of a loss that reads it.
func differences(w []float64, loss func() float64) (gradient []float64) {
	const h = 1e-5
	for i, x := range w {
		w[i] = x + h
		above := loss()
		w[i] = x - h
		gradient = append(gradient, (above-loss())/(2*h))
		w[i] = x
	}
	return gradient
}
