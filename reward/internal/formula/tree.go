package formula

import (
	"math/big"
	"slices"
	"strings"
)

// What a node is, if it is not a function, whose op is its command.
const (
	opNumber    = "number"
	opVariable  = "variable" // also π, e and i
	opText      = "text"     // equal only to the same text, as words and ∞ are
	opSum       = "sum"
	opProduct   = "product"
	opNegative  = "negative"
	opInverse   = "inverse"
	opPlusMinus = "±"
	opPower     = "power"
	opRoot      = "root" // of args[0], of the degree args[1]
	opDegrees   = "degrees"
	opFactorial = "factorial"
	opBinomial  = "binomial"

	opList     = "list" // in any order
	opUnion    = "union"
	opTuple    = "tuple" // in order; text holds its brackets, since it may be an interval
	opRatio    = "ratio"
	opMatrix   = "matrix"   // of tuples
	opRelation = "relation" // signs stand between its args
)

type node struct {
	op    string
	args  []*node
	text  string
	value *big.Rat
	signs []string
	unit  string // the measures that followed it

	isChain bool // its args were written in a row, and not as one number such as 1½ or "2 million"
}

func apply(op string, args ...*node) *node { return &node{op: op, args: args} }
func constant(value *big.Rat) *node        { return &node{op: opNumber, value: value} }
func integer(n int64) *node                { return constant(big.NewRat(n, 1)) }
func words(text string) *node              { return &node{op: opText, text: text} }
func quotient(a, b *node) *node            { return apply(opProduct, a, apply(opInverse, b)) }

func tuple(brackets string, items ...*node) *node {
	return &node{op: opTuple, text: brackets, args: items}
}

func negative(n *node) *node {
	if n.op == opText {
		return words("-" + n.text)
	}
	return apply(opNegative, n)
}

// several returns the one item, or a node of all.
func several(op string, items []*node) *node {
	if len(items) == 1 {
		return items[0]
	}
	return &node{op: op, args: items, isChain: true}
}

func (n *node) isInteger() bool { return n.op == opNumber && n.value.IsInt() }

func (n *node) isWords() bool { return n.op == opText && !strings.Contains(n.text, "∞") }

// isArithmetic reports whether the node stands for one number.
func (n *node) isArithmetic() bool {
	return !slices.Contains([]string{opText, opList, opUnion, opTuple, opRatio, opMatrix, opRelation}, n.op)
}

func (n *node) has(found func(*node) bool) bool {
	return found(n) || slices.ContainsFunc(n.args, func(arg *node) bool { return arg.has(found) })
}

func (n *node) isVariable() bool { return n.op == opVariable && constants[n.text] == nil }

func (n *node) isConstant() bool { return !n.has((*node).isVariable) }

func (n *node) isEquation() bool {
	return n.op == opRelation && !slices.ContainsFunc(n.signs, isInequality)
}

func isInequality(sign string) bool { return sign != "=" }

// isName reports whether the node could name an answer, as x does in "x = 3".
func (n *node) isName() bool {
	if n.op == opTuple {
		return !slices.ContainsFunc(n.args, func(item *node) bool { return !item.isName() })
	}
	return n.op == opVariable || n.op == opText
}

// definition returns the two sides of "x = 3" or "x \in [0, 1]", and nil for any other node.
func (n *node) definition() (name, value *node) {
	if n.op != opRelation || len(n.args) != 2 || n.signs[0] != "=" && n.signs[0] != `\in` {
		return nil, nil
	}
	name, value = n.args[0], n.args[1]
	if !name.isName() || value.has(func(part *node) bool { return part.op == opVariable && part.text == name.text }) {
		return nil, nil
	}
	return name, value
}

// withSign copies a tree, with op in place of each ±. A sum of one term is that term.
func (n *node) withSign(op string) *node {
	signed := *n
	if n.op == opPlusMinus {
		signed.op = op
	}
	signed.args = nil
	for _, arg := range n.args {
		signed.args = append(signed.args, arg.withSign(op))
	}
	return &signed
}

// interval returns the interval that an inequality such as 1 < x \le 2 bounds its variable to, or nil.
func (n *node) interval() *node {
	if n.op != opRelation {
		return nil
	}
	args, signs := n.args, n.signs
	if len(args) == 2 && args[0].isVariable() {
		args = slices.Concat([]*node{words("-∞")}, args)
		signs = slices.Concat([]string{"<"}, signs)
	} else if len(args) == 2 {
		args = slices.Concat(args, []*node{words("∞")})
		signs = slices.Concat(signs, []string{"<"})
	}
	if len(args) != 3 || !args[1].isVariable() || !args[0].isConstant() || !args[2].isConstant() {
		return nil
	}
	open := map[string]string{"<": "(", `\le`: "["}[signs[0]]
	closing := map[string]string{"<": ")", `\le`: "]"}[signs[1]]
	if open == "" || closing == "" {
		return nil
	}
	return tuple(open+closing, args[0], args[2])
}
