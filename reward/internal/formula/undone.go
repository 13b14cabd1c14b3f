package formula

import "slices"

// leavesUndone reports whether an answer ends in arithmetic that is still to be done, as "74 + 6 - 4" does.
// A model that is paid for that learns to copy the numbers of its question.
func (n *node) leavesUndone() bool {
	if n.isEquation() {
		n = n.args[len(n.args)-1]
	}
	return n.has((*node).isUndone)
}

// isUndone reports whether the node is a sum or a product of plain numbers. A fraction is neither.
func (n *node) isUndone() bool {
	isFraction := n.op == opProduct && len(n.args) == 2 && n.args[1].op == opInverse
	return n.isChain && !isFraction && !n.has((*node).isClosedForm)
}

// isClosedForm is true for what a finished answer may add or multiply, as in 2√3, 1 + π and 3·10⁸.
func (n *node) isClosedForm() bool {
	return !slices.Contains([]string{opNumber, opSum, opProduct, opNegative, opInverse}, n.op)
}
