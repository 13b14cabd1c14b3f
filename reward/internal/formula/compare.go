package formula

import "slices"

// comparison compares trees. It computes each value once, since a list's items meet many others.
type comparison struct {
	calculator
	values map[*node][]value
}

// value is that of a node at a point.
type value struct {
	*number
	leftReals bool
}

func newComparison() *comparison { return &comparison{values: map[*node][]value{}} }

func (c *comparison) same(a, b *node) bool {
	switch {
	case !c.spend(3):
		return false
	case a.unit != b.unit && a.unit != "" && b.unit != "": // 5 cm is 5, but not 5 m
		return false
	case a.isArithmetic() && b.isArithmetic():
		return c.sameValues(a, b) || c.isPercentage(a, b) || c.isPercentage(b, a)
	case a.op != b.op:
		return c.sameRewritten(a, b) || c.sameRewritten(b, a)
	case a.op == opList || a.op == opUnion:
		return c.sameLists(a, b)
	case a.op == opRelation:
		return c.sameRelations(a, b)
	}
	return a.text == b.text && slices.EqualFunc(a.args, b.args, c.same)
}

// look counts the work of a walk over a tree.
func (c *comparison) look(n *node) bool { return !n.has(func(*node) bool { return !c.spend(1) }) }

// sameRewritten compares a with a node of another kind, by writing it as one of that kind.
func (c *comparison) sameRewritten(a, b *node) bool {
	if !c.look(a) {
		return false
	}
	if _, value := a.definition(); value != nil {
		return c.same(value, b)
	}
	if interval := a.interval(); interval != nil {
		return c.same(interval, b)
	}
	switch {
	case a.op == opList && b.op == opTuple && b.text == "()":
		values := coordinates(a)
		return values != nil && slices.EqualFunc(values, b.args, c.same)
	case a.op == opMatrix && b.op == opTuple && b.text == "()":
		return slices.EqualFunc(vector(a), b.args, c.same)
	case a.op == opRatio && len(a.args) == 2 && b.isArithmetic():
		return c.same(quotient(a.args[0], a.args[1]), b)
	}
	return false
}

// coordinates returns the values of a list such as "x = 1, y = 2", whose order matters, or nil.
func coordinates(list *node) (values []*node) {
	names := map[string]bool{}
	for _, item := range list.args {
		name, value := item.definition()
		if name == nil || names[name.text] || isIndexed(name.text) {
			return nil
		}
		names[name.text] = true
		values = append(values, value)
	}
	return values
}

// isIndexed is true for x_1 and x_2, which number the roots in any order.
func isIndexed(name string) bool { return len(name) > 2 && name[:2] == "x_" }

// vector returns the elements of a matrix with one row or column, or nil.
func vector(matrix *node) (elements []*node) {
	for _, row := range matrix.args {
		if len(row.args) > 1 && len(matrix.args) > 1 {
			return nil
		}
		elements = append(elements, row.args...)
	}
	return elements
}

func (c *comparison) sameLists(a, b *node) bool {
	if len(a.args) != len(b.args) || !c.look(a) || !c.look(b) {
		return false
	}
	if (coordinates(a) == nil) != (coordinates(b) == nil) {
		return slices.EqualFunc(a.args, b.args, c.same)
	}
	unmatched := slices.Clone(b.args)
	for _, item := range a.args {
		i := slices.IndexFunc(unmatched, func(other *node) bool { return c.same(item, other) })
		if i < 0 {
			return false
		}
		unmatched = slices.Delete(unmatched, i, i+1)
	}
	return true
}

func (c *comparison) sameRelations(a, b *node) bool {
	if !slices.Equal(a.signs, b.signs) {
		return a.signs[0] == `\in` && c.sameRewritten(a, b) || b.signs[0] == `\in` && c.sameRewritten(b, a)
	}
	if slices.EqualFunc(a.args, b.args, c.same) {
		return true
	}
	if len(a.args) != 2 || a.signs[0] == `\in` {
		return false
	}
	symmetric := a.signs[0] == "=" || a.signs[0] == `\ne`
	if symmetric && c.same(a.args[0], b.args[1]) && c.same(a.args[1], b.args[0]) {
		return true
	}
	// In one variable, a multiple is the question and not its answer: 2x = 6 for x = 3.
	return c.look(a) && hasSeveralVariables(a) && c.proportional(a, b, symmetric)
}

func hasSeveralVariables(n *node) bool {
	names := map[string]bool{}
	return n.has(func(part *node) bool {
		if part.isVariable() {
			names[part.text] = true
		}
		return len(names) > 1
	})
}

// proportional reports whether the difference of one relation's sides is a multiple of the other's.
func (c *comparison) proportional(a, b *node, anySign bool) bool {
	difference := func(n *node) *node { return apply(opSum, n.args[0], apply(opNegative, n.args[1])) }
	ratio := quotient(difference(a), difference(b))
	first := c.evaluate(ratio, 0)
	if first == nil || first.size() <= first.err || !anySign && first.re.Sign() < 0 {
		return false
	}
	for point := 1; point < len(points); point++ {
		if !c.equal(first, c.evaluate(ratio, point)) {
			return false
		}
	}
	return true
}

// isPercentage reports whether a is b as a percentage: 25% for 0.25.
func (c *comparison) isPercentage(a, b *node) bool {
	return a.unit == "%" && b.unit == "" && c.sameValues(quotient(a, integer(100)), b)
}

func (c *comparison) sameValues(a, b *node) bool {
	x, y := c.valuesOf(a), c.valuesOf(b)
	count := max(len(x), len(y))
	agreed := 0
	for point := range count {
		u, v := x[point%len(x)], y[point%len(y)]
		switch {
		case c.equal(u.number, v.number):
			agreed++
		case u.number == nil && v.number == nil:
		case u.leftReals && v.leftReals && point > 1: // where x√x and √(x³) have no meaning
		default:
			return false
		}
	}
	return agreed >= min(count, 2)
}

// valuesOf returns a node's value at each point, or its one value if it is constant.
func (c *comparison) valuesOf(n *node) []value {
	if values, ok := c.values[n]; ok {
		return values
	}
	values := make([]value, len(points))
	if c.look(n) && n.isConstant() {
		values = values[:1]
	}
	for point := range values {
		c.leftReals = false
		values[point].number = c.evaluate(n, point)
		values[point].leftReals = c.leftReals
	}
	c.values[n] = values
	return values
}
