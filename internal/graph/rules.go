package graph

// Gorgonia looks up rules in private tables as it builds a graph. Some rules are wrong, and what they
// do cannot always be seen in the graph afterwards, so importing this package replaces them.

import (
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	_ "unsafe" // for go:linkname

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

type (
	// rewriteRule returns a more stable form of a unary op on x.
	rewriteRule = func(x *gorgonia.Node) (*gorgonia.Node, error)

	// binaryRewriteRule is rewriteRule for a binary op.
	binaryRewriteRule = func(a, b *gorgonia.Node) (*gorgonia.Node, error)

	// unaryRule returns the gradient of x, for a unary op with the result y.
	unaryRule = func(x, y, dy *gorgonia.Node) (*gorgonia.Node, error)

	// productRule returns the gradients of a and b, for a product with the result y.
	productRule = func(transposeA, transposeB bool, a, b, y, dy *gorgonia.Node) (gorgonia.Nodes, error)
)

//go:linkname rewriteRules gorgonia.org/gorgonia.unaryOpStabilizationFns
var rewriteRules map[byte][]rewriteRule

//go:linkname binaryRewriteRules gorgonia.org/gorgonia.binOpStabilizationFns
var binaryRewriteRules map[byte][]binaryRewriteRule

//go:linkname unaryRules gorgonia.org/gorgonia.ʘUnaryOpDiffExprs
var unaryRules [20]unaryRule

//go:linkname productRules gorgonia.org/gorgonia.āBinOpDiffExprs
var productRules [5]productRule

func init() {
	for _, rules := range rewriteRules {
		if rule := findRule(rules, "logSoftmaxStabilization"); rule != nil {
			*rule = rewriteLog(*rule)
		}
		if rule := findRule(rules, "logStabilization"); rule != nil {
			*rule = keepIDsRight(*rule)
		}
	}
	for _, rules := range binaryRewriteRules {
		if rule := findRule(rules, "exp1mStabilization"); rule != nil {
			*rule = rewriteSub(*rule)
		}
	}
	if rule := findRule(unaryRules[:], "inverseSqrtDiffExpr"); rule != nil {
		*rule = inverseSqrtGradient
	}
	if rule := findRule(unaryRules[:], "log2DiffExpr"); rule != nil {
		*rule = log2Gradient
	}
	if rule := findRule(productRules[:], "outerProdDiffExpr"); rule != nil {
		*rule = outerProductGradients
	}
}

// findRule returns the place of the stock rule of a name, or nil.
func findRule[Rule rewriteRule | binaryRewriteRule | unaryRule | productRule](rules []Rule, name string) *Rule {
	for i, rule := range rules {
		if runtime.FuncForPC(reflect.ValueOf(rule).Pointer()).Name() == stockPackage+"."+name {
			return &rules[i]
		}
	}
	return nil
}

// outerProductGradients is dy·b and a·dy, where Gorgonia has a·dy and b·dy.
func outerProductGradients(_, _ bool, a, b, _, dy *gorgonia.Node) (gorgonia.Nodes, error) {
	da, err := gorgonia.Mul(dy, b)
	if err != nil {
		return nil, err
	}
	db, err := gorgonia.Mul(a, dy)
	return gorgonia.Nodes{da, db}, err
}

// inverseSqrtGradient is −y³/2·dy, where Gorgonia divides by y³.
func inverseSqrtGradient(_, y, dy *gorgonia.Node) (*gorgonia.Node, error) {
	cube, err := gorgonia.Cube(y)
	if err != nil {
		return nil, err
	}
	return scaledProduct(-0.5, cube, dy)
}

// log2Gradient is dy/(x·ln 2), where Gorgonia multiplies by ln 2.
func log2Gradient(x, _, dy *gorgonia.Node) (*gorgonia.Node, error) {
	inverse, err := gorgonia.Inverse(x)
	if err != nil {
		return nil, err
	}
	return scaledProduct(1/math.Ln2, inverse, dy)
}

func scaledProduct(factor float64, a, b *gorgonia.Node) (*gorgonia.Node, error) {
	product, err := gorgonia.HadamardProd(a, b)
	if err != nil {
		return nil, err
	}
	// The name tells the two dtypes apart, since constants of one name are one node.
	name := gorgonia.WithName(fmt.Sprint(factor, " in ", a.Dtype()))
	if a.Dtype() == tensor.Float32 {
		return gorgonia.HadamardProd(product, gorgonia.NewConstant(float32(factor), name))
	}
	return gorgonia.HadamardProd(product, gorgonia.NewConstant(factor, name))
}

// keepIDsRight follows the rule that turns Log(1 − x) into Log1p(−x), as in BinaryXent. That takes
// a node out of the graph, which would then find every later node in the place of its neighbour.
func keepIDsRight(stock rewriteRule) rewriteRule {
	return func(x *gorgonia.Node) (*gorgonia.Node, error) {
		g := x.Graph()
		rewritten, err := stock(x)
		if err == nil {
			forgetPlaces(g)
		}
		return rewritten, err
	}
}

// rewriteLog returns a rule for Log that leaves a SoftMax as it is, where the stock
// rule turns that very node into a logarithm. It also finishes a LogSumExp rightly.
func rewriteLog(stock rewriteRule) rewriteRule {
	return func(x *gorgonia.Node) (*gorgonia.Node, error) {
		operands := Children(x)
		switch {
		case isSoftMax(x):
			return logOf(x)
		case isStock(x, "⊙") && slices.ContainsFunc(operands, isSoftMax):
			right, err := gorgonia.Log(operands[1])
			if err != nil {
				return nil, err
			}
			return logPlus(operands[0], right)
		case endsLogSumExp(x):
			return finishLogSumExp(operands[0], operands[1])
		}
		return stock(x)
	}
}

// logPlus returns ln(a) + b.
func logPlus(a, b *gorgonia.Node) (*gorgonia.Node, error) {
	log, err := gorgonia.Log(a)
	if err != nil {
		return nil, err
	}
	return gorgonia.Add(log, b)
}
