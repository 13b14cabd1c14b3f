package formula

import (
	"hash/fnv"
	"math/big"
)

// points give the variables their values: each is drawn from its name, between scale/2 and 3·scale/2
// hundredths. Large and negative ones tell |x − 9| from 9 − x. With signs, a bit of a name's last
// letter gives its sign, so that neighbours in the alphabet differ.
var points = []struct {
	scale int64
	signs byte
}{{scale: 60}, {scale: 300}, {scale: 2500}, {scale: -1500}, {scale: 200, signs: 1}, {scale: 200, signs: 2}}

func valueOf(name string, point int) *number {
	const steps = 10007
	hash := fnv.New64a()
	hash.Write([]byte{byte(point)})
	hash.Write([]byte(name))
	hash.Write([]byte("mixes the last letter in"))
	value := points[point].scale * (steps/2 + int64(hash.Sum64()%steps))
	if name[len(name)-1]&points[point].signs != 0 {
		value = -value
	}
	return exact(big.NewRat(value, 100*steps))
}

// evaluate returns the value of a node at a point, or nil if it has none.
func (c *calculator) evaluate(n *node, point int) *number {
	if !n.isArithmetic() || !c.spend(2) {
		return nil
	}
	args := make([]*number, len(n.args))
	for i, arg := range n.args {
		if args[i] = c.evaluate(arg, point); args[i] == nil {
			return nil
		}
	}
	switch n.op {
	case opNumber:
		return exact(n.value)
	case opVariable:
		if known := constants[n.text]; known != nil {
			return known
		}
		c.spend(8 + len(n.text)/32)
		return valueOf(n.text, point)
	case opSum:
		return fold(c.add, args)
	case opProduct:
		return fold(c.multiply, args)
	case opNegative:
		return args[0].negative()
	case opInverse:
		return c.invert(args[0])
	case opPower:
		return c.power(args[0], args[1])
	case opRoot:
		return c.root(args[0], args[1])
	case opFactorial:
		return c.factorial(args[0])
	case opBinomial:
		return c.binomial(args[0], args[1])
	case opDegrees:
		return c.divide(c.multiply(args[0], constants[`\pi`]), exact(big.NewRat(180, 1)))
	case opPlusMinus:
		return nil
	}
	return c.function(n.op, args[0])
}

func fold(combine func(x, y *number) *number, args []*number) *number {
	result := args[0]
	for _, arg := range args[1:] {
		result = combine(result, arg)
	}
	return result
}
