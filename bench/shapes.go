package main

import (
	"fmt"
	"strings"
)

// shape is the size of a head's problem.
type shape struct {
	name    string
	N, H, V int
}

func (s shape) String() string { return fmt.Sprintf("%s: N %d, H %d, V %d", s.name, s.N, s.H, s.V) }

// modelShape is the size of a Llama with a tied head, and of its batch.
type modelShape struct {
	Layers, H, Heads, FeedForward, V, B, T int
}

func (m modelShape) String() string {
	return fmt.Sprintf("%d, %d, %d, %d, %d, %d, %d", m.Layers, m.H, m.Heads, m.FeedForward, m.V, m.B, m.T)
}

var defaultShapes = map[string][]shape{
	"cpu":  {{"h256", 1024, 256, 32000}, {"gpt2", 512, 768, 50257}, {"decode", 8, 768, 50257}},
	"cuda": {{"gpt2", 8192, 768, 50257}, {"qwen", 16384, 896, 151936}, {"llama", 8192, 4096, 128256}},
}

var defaultModels = map[string][]modelShape{
	"cpu":  {{2, 128, 4, 352, 4096, 16, 64}, {4, 128, 4, 352, 50257, 8, 128}},
	"cuda": {{6, 384, 6, 1024, 50257, 64, 256}},
}

func parseShape(text string, known []shape) (shape, error) {
	var names []string
	for _, s := range known {
		if s.name == text {
			return s, nil
		}
		names = append(names, s.name)
	}
	s := shape{name: text}
	if !parseSizes(text, &s.N, &s.H, &s.V) {
		return s, fmt.Errorf("%q is neither NxHxV nor one of %s", text, strings.Join(names, ", "))
	}
	return s, nil
}

func parseModel(text string) (m modelShape, err error) {
	if !parseSizes(text, &m.Layers, &m.H, &m.Heads, &m.FeedForward, &m.V, &m.B, &m.T) {
		return m, fmt.Errorf("%q is not LAYERSxHxHEADSxFEEDFORWARDxVxBxT", text)
	}
	return m, nil
}

// parseSizes reports whether text is one positive integer for each size, joined by x.
func parseSizes(text string, sizes ...*int) bool {
	parts := strings.Split(text, "x")
	if len(parts) != len(sizes) {
		return false
	}
	for i, part := range parts {
		var err error
		if *sizes[i], err = parsePositive(part); err != nil {
			return false
		}
	}
	return true
}
