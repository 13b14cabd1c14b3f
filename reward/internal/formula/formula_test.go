package formula

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// expression is a positive constant in two notations, with its value in float64.
type expression struct {
	latex, plain string
	value        float64
}

var operations = []struct {
	latex, plain string
	of           func(a, b float64) float64
}{
	{`%s + %s`, `%[2]s+%[1]s`, func(a, b float64) float64 { return a + b }},
	{`\left(%s\right)\left(%s\right)`, `(%[2]s)*(%[1]s)`, func(a, b float64) float64 { return a * b }},
	{`\frac{%s}{%s}`, `(%s)/(%s)`, func(a, b float64) float64 { return a / b }},
	{`\sqrt{%s + %s}`, `(%s+%s)**0.5`, func(a, b float64) float64 { return math.Sqrt(a + b) }},
	{`\sqrt[3]{%s} \cdot (%s)^2`, `(%s)^(1/3)/(%s)^-2`, func(a, b float64) float64 { return math.Cbrt(a) * b * b }},
	{`\ln(2 + %s) + %s`, `%[2]s-ln(1/(%[1]s+2))`, func(a, b float64) float64 { return math.Log(2+a) + b }},
	{`|%s - 2.25| + \pi(%s)`, `abs(9/4-(%s))+(%s)pi`, func(a, b float64) float64 {
		return math.Abs(a-2.25) + math.Pi*b
	}},
}

func randomExpression(random *rand.Rand, depth int) expression {
	if depth == 0 {
		n := 1 + random.IntN(12)
		return expression{strconv.Itoa(n), strconv.Itoa(n), float64(n)}
	}
	a := randomExpression(random, random.IntN(depth))
	b := randomExpression(random, random.IntN(depth))
	op := operations[random.IntN(len(operations))]
	return expression{
		latex: fmt.Sprintf(op.latex, a.latex, b.latex),
		plain: fmt.Sprintf(op.plain, a.plain, b.plain),
		value: op.of(a.value, b.value),
	}
}

func TestRandomExpressionsHaveTheValuesOfPackageMath(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 400 {
		e := randomExpression(random, 3)
		require.True(t, Same(e.latex, e.plain), "%s and %s", e.latex, e.plain)
		require.False(t, Same(e.latex, "1.000000001("+e.plain+")"), e.latex)

		// The fraction keeps a round value away from the floor's step.
		scaled := fmt.Sprintf(`\lfloor 1024(%s) + 0.4321 \rfloor`, e.latex)
		require.True(t, Same(fmt.Sprintf("%.0f", math.Floor(1024*e.value+0.4321)), scaled), e.latex)
	}
}
