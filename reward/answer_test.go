package reward

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFindingTheAnswerByItsMark(t *testing.T) {
	checkVerdicts(t, "final-answer", []verdicts{
		{"48/2 = 24, and 48+24 = 72\n#### 72",
			[]string{
				"#### 72", "so\n####72.\nDone", `\boxed{72}`, `#### 1 or $\boxed{\$72.00}$`, `#### \boxed{72}`, "72",
				`\fbox{72}`, `$\boxed 72$`, `\boxed{\boxed{72}}`, "<answer> 72 </answer>",
				"#### 72 clips\nThat is all.",
				`<answer>\boxed{72}</answer>`, "<answer>She sold 72 clips.</answer>", "\\boxed{7}\n#### 72",
				`\boxed{72}, which is 3 times 24`, "#### The answer is 72", `\boxed{7}. No, wait: \boxed{72}`,
			},
			[]string{
				"#### 720", "72 or 73", "#### 72\n#### 73", `\boxed{72`, `\boxed{7 2}`, "72\n####", "", `\boxed{}`,
				"<answer>72", `\boxed{72} \boxed{7`, `\boxed{7}2`, "<answer>7</answer> 72", "#### 7\n72",
			}},
		{`So it is \fbox{9}.`, []string{`\boxed{9}`}, []string{`\boxed{6}`}},
		{`\boxed{\{1\}}`, []string{`#### \{1\}`}, []string{`\boxed{\{1, 2\}}`}},
		{"It is the capital.\n#### Paris", []string{"#### paris", `\boxed{\text{Paris}}`}, []string{"#### Lyon"}},
	})
}

func TestAHeadingIsNoAnswer(t *testing.T) {
	checkVerdicts(t, "final-answer", []verdicts{
		{"42", []string{
			"\\boxed{42}\n\n#### Check\nIt fits.", "\\boxed{42}\n#### Done", "#### Step 1\nIt is 42.",
			"\\boxed{42}\n#### 2. Check\nIt fits.", "\\boxed{42}\n#### 2.1 Check\nFine.", "\\boxed{42}\n##### 2\nFine.",
			"#### **Final Answer**\n42", "#### 42\n\n#### Why\nBecause of 6 and 7.",
		}, nil},
		{"2", nil, []string{"\\boxed{42}\n#### 2. Check\nIt fits.", "#### Step 2\nIt is 42."}},
	})
}

func TestFindingTheAnswerInProse(t *testing.T) {
	checkVerdicts(t, "final-answer", []verdicts{
		{"18",
			[]string{
				"The answer is 18, since 9 * 2 = 18 and 18 > 3.", "The answer is 18. I used 2 steps.", "Therefore, 18.",
				"Answer:\n18", "It is 18, not 19.", "Total: 18", "9 eggs * 2 = 18", "9 x 2 = 18", "(she has 18)",
				"Steps:\n- 9\n- 18", "It costs $9 and then she pays $18.", "She is **18** years old.", "Total = 18",
				"The answer to the question is 18 and it took 3 steps", "18, obviously", "I got a 18",
			},
			[]string{
				"The answer is not 18.", "The answer is 17. Or 18.", "It is more than 18.", "It is 18 or more.",
				"It is 18 million.", "It is 18 and a half.", "It is 17 or 18.", "It is 17, 18.", "It is 17 to 18.",
				"It is -18.", "It is 1/18.", "It is 3.18", "It is 2^18.", "It is x + 18.", "20\n-2",
				"It is 18 squared.",
				"It is $17$ or $18$.", "It is 17-18", "It is 17 (or 18).", `It is \sqrt{18}`, "It is 18th of 20",
				"It can't be 18.", "It is negative 18.", "It is not equal to 18.",
			}},
		{"Paris", []string{"paris", "The answer is Paris.", "Answer: **Paris**"},
			[]string{"Not Paris", "Paris or Lyon"}},
		{`2 \text{ h } 30 \text{ min}`, []string{"2 h 30 min"}, []string{"30 min"}},
		{"Route 66", []string{"Route 66", "The answer is route 66."}, []string{"66", "Highway 66"}},
		{"She sold 9 eggs for 2 each, which makes 18.", []string{`\boxed{18}`}, []string{`\boxed{9}`}},
	})
}

func TestJoinedBoxesAreOneList(t *testing.T) {
	checkVerdicts(t, "final-answer", []verdicts{
		{`The roots are $\boxed{2}$ and $\boxed{3}$.`,
			[]string{`\boxed{2, 3}`, `\(\boxed{3}\), \(\boxed{2}\)`,
				`x = \boxed{2} \quad \text{or} \quad x = \boxed{3}`},
			[]string{`\boxed{3}`, `\boxed{2}`, `\boxed{1}, \boxed{2}, and \boxed{3}`}},
		{"3", []string{`\boxed{3} and \boxed{3}`}, []string{`\boxed{2} or \boxed{3}`, `\boxed{2}, or maybe \boxed{3}`}},
		{"x = 1, y = 2", []string{`$y = \boxed{2}$, $x = \boxed{1}$`}, []string{`x = \boxed{2}, y = \boxed{1}`}},
	})
}

// inBoxes puts each completion in a box.
func inBoxes(cases []verdicts) []verdicts {
	for _, c := range cases {
		for _, completions := range [][]string{c.right, c.wrong} {
			for i, text := range completions {
				completions[i] = `\boxed{` + text + "}"
			}
		}
	}
	return cases
}

func TestComparingNumbers(t *testing.T) {
	checkVerdicts(t, "final-answer", inBoxes([]verdicts{
		{"1 1/2", []string{"1.5", `1\frac12`, "1½", "3/2"}, []string{"11/2", "1/2", `1\frac{3}{2}`}},
		{`-2\frac{1}{4}`, []string{"-2.25"}, []string{"-1.75", "-0.5"}},
		{"1200", []string{`1\,200`, "1 200", "1.2e3", `1.2 \text{ thousand}`}, []string{"1, 200", "(1,200)", "1 2 00"}},
		{"100, 200", []string{"200, 100"}, []string{"100200"}},
		{`\frac{1}{6}`, []string{`0.1\overline{6}`}, []string{"0.166666666666666666667", `0.\overline{16}`}},
		{"0", []string{`\sin\pi`, `\sqrt2\sqrt2-2`}, []string{"e^{-1000}", "e^{-100}", `10^{-400}\pi`, "0/0"}},
		{"10^{15}", []string{`\sqrt{10^{30}}`}, []string{`\sqrt{10^{30}+1}`}},
		{`10^{20}\pi`, nil, []string{`10^{20}\pi+1`}},
		{`\frac12`, []string{`\sin 30^\circ`, `\log_9 3`}, []string{`\sin 30`}},
		{"-2", []string{`\sqrt[3]{-8}`, "2i^2"}, []string{`\sqrt{-4}`}},
		{"-4", []string{"-2^2"}, []string{"(-2)^2"}},
		{"9^{9^{9^9}}", []string{"9^{9^{9^{9}}}"}, []string{"9^{9^{9^8}}", "9^{9^{9^9}}+1", `\infty`}},
		{"1/0", nil, []string{"2/0"}},
		{"3", nil, []string{"3!!", "3_4", "3.0001", `3\ldots`}},
	}))
}

func TestComparingUnits(t *testing.T) {
	checkVerdicts(t, "final-answer", inBoxes([]verdicts{
		{"5",
			[]string{`5 \text{ eggs a day}`, "5 m", `5\text{ m/s}^2`, "5 km/h", `5^\circ C`, "5%", `\text{5 cm}`},
			[]string{
				`5 \text{ million}`, `5 \text{ or more}`, `\text{not } 5`, `5 \text{ squared}`, "5m", "5 x", "5xyz",
				`5 \text{ thirds}`, `5 \text{ cats and 6 dogs}`, `5\text{ h } 30\text{ min}`, `5 \text{ is wrong}`,
			}},
		{"5 cm", []string{`5 \text{ centimetres}`}, []string{"5 m", `5 \text{ inches}`}},
		{`4:30 \text{ p.m.}`, []string{"4:30 PM"}, []string{"4:30 a.m.", "2:15 pm"}},
	}))
}

func TestComparingFormulas(t *testing.T) {
	checkVerdicts(t, "final-answer", inBoxes([]verdicts{
		{"|x-9|", []string{`\sqrt{(x-9)^2}`}, []string{"9-x", "x-9"}},
		{"|xy|", []string{"|x||y|"}, []string{"xy"}},
		{`x\sqrt{x}`, []string{`\sqrt{x^3}`, "x**1.5"}, []string{"x"}},
		{`\ln|x|`, nil, []string{`\ln x`}},
		{"n!", []string{"(n-1)! n"}, []string{"(n+1)!"}},
		{"a_1+a_2", []string{"a_{2}+a_{1}"}, []string{"2a_1"}},
		{"x = 3", []string{"3 = x", "x = 1 + 2 = 3"}, []string{"2x = 6", "y = 3", `x \ne 3`}},
		{"2x + y = 1", []string{"y = 1 - 2x"}, []string{"1", "x = x", "0 = 0"}},
		{"73", []string{"m + n = 73", "{146 \\over 2}", `{73 \choose 1}`, `\frac{292}{2!2!}`}, []string{"2m = 73"}},
		{"(3, 4]", []string{`\{x \mid 3 < x \le 4\}`}, []string{`\{x : 3 < x < 4\}`}},
		{"y < 2x", []string{"2x - y > 0"}, []string{"y > 2x", "-y < -2x"}},
		{"(1, 2)", []string{"x = 1, y = 2", `\begin{pmatrix} 1 \\ 2 \end{pmatrix}`}, []string{"x = 2, y = 1", "1, 2"}},
		{"1, 1, 2", []string{"1, 2, 1"}, []string{"1, 2, 2", "1, 2"}},
		{"dog", []string{`\text{Dog}`}, []string{"god"}},
		{"no", []string{"No"}, []string{"on"}},
	}))
}

func TestComparingChoices(t *testing.T) {
	checkVerdicts(t, "final-answer", []verdicts{
		{"B",
			[]string{
				`\boxed{\textbf{(B)}\ 12}`, "B. Paris", "b", "The answer is (B).", "Answer: B) 12 apples",
				"The answer is B because A is too small.", "So it is (B).", "The correct choice is B.",
			},
			[]string{"(B) or (C)", "(B) 12 (C) 13", "(A) or (B)", "B) 12, C) 13", "The answer is not B.",
				"B is wrong"}},
		{`\textbf{(B)}\ 12`, []string{"B", "12"}, []string{"C", "13", "(C) 12"}},
		{"A", nil, []string{"A cat sat down.", "The answer is a number"}},
	})
}

// The oracle is math/big on the two integers that each form is written from.
func TestFractionsInEveryFormAreComparedExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	write := func(r *big.Rat) string {
		factor := big.NewInt(1 + random.Int64N(9))
		top := new(big.Int).Mul(r.Num(), factor)
		bottom := new(big.Int).Mul(r.Denom(), factor)
		forms := []string{`\boxed{\frac{%v}{%v}}`, "#### %v/%v", "So we get %v / %v.", `The answer is $%v \div %v$.`}
		return fmt.Sprintf(forms[random.IntN(len(forms))], top, bottom)
	}
	for range 500 {
		a := big.NewRat(random.Int64()>>random.IntN(63)-5, 1+random.Int64()>>(1+random.IntN(62)))
		b := new(big.Rat).Add(a, big.NewRat(random.Int64N(2), 1<<62))
		completion, answer := write(a), write(b)
		require.Equal(t, a.Cmp(b) == 0, SameAnswer(completion, answer), "%q for %q", completion, answer)
	}
}

// costly returns pairs that do as much work as their kind can.
func costly() map[string][2]string {
	pairs := map[string][2]string{}
	for name, unit := range map[string]string{
		"tower": "9^{", "braces": "{", "brackets": "(", "bars": "|x", "signs": "-", "roots": `\sqrt`, "digits": "7",
		"fractions": `\frac{3^{4000}}{7^{2000}}+`, "complex": `\frac{(3+i)^{300}}{(7+i)^{200}}+`, "powers": "x^{99}y+",
		"large roots": `\sqrt{3^{9000}}+`, "small roots": `\sqrt2+`, "sines": `\sin x+`, "factorials": "999!+",
		"binomials": `\binom{x}{999}+`, "list": "1,2,x,", "equations": "x+y=1,", "variables": "x", "sum": "x+y+",
		"sets": `\{\pm1,`, "thousands": "111,", "words": "a 1 and ", "dollars": "$ 1 ", "opened": `\[ `,
		"boxes": `\boxed{1}, `, "open boxes": `\boxed{`, "hashes": "#### Aa\n", "answers": "answer to ",
		"tags":   "</thin",
		"blocks": "</think>",
		"text":   `\text{`, "bare boxes": `\boxed `, "mixed": `1\frac12+`, "exponents": "1e999*", "choices": "(A) ",
	} {
		for _, size := range []int{150, 2030, maxText - 20} {
			text := strings.Repeat(unit, size/len(unit))
			pairs[fmt.Sprint(name, "/", size)] = [2]string{text + "1", text + "2"}
			pairs[fmt.Sprint(name, "/boxed/", size)] = [2]string{`\boxed{` + text + "1}", `\boxed{` + text + "2}"}
		}
	}
	for name, sides := range map[string][2]string{
		"sets": {`\{\pm`, `\}`}, "tuples": {"(x+y=", ",1)"}, "powers": {"2^{", "}"}, "roots": {`\sqrt{3+`, "}"},
	} {
		nest := func(text string) string { return strings.Repeat(sides[0], 25) + text + strings.Repeat(sides[1], 25) }
		pairs["nested "+name] = [2]string{nest("1"), nest("2")}
	}
	return pairs
}

func TestCostlyAnswersAreNotPaid(t *testing.T) {
	for name, pair := range costly() {
		if strings.Contains(name, "boxes") || testing.Short() && len(pair[0]) > markReach {
			continue // the last of the boxes is the same in both
		}
		assert.False(t, SameAnswer(pair[0], pair[1]), name)
	}
	assert.ErrorContains(t, checkFinalAnswer(strings.Repeat("1", maxText+1)), "beyond the limit")
}

// BenchmarkSameAnswer's slowest row bounds the time of any input.
func BenchmarkSameAnswer(b *testing.B) {
	for name, pair := range costly() {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				SameAnswer(pair[0], pair[1])
			}
		})
	}
}

func FuzzSameAnswer(f *testing.F) {
	for i, p := range readPairs(f, "testdata/pairs.jsonl") {
		if i%4 == 0 {
			f.Add(p.Completion, p.Answer)
		}
	}
	f.Fuzz(checkConsistency)
}

func checkConsistency(t *testing.T, completion, answer string) {
	usable := rules["final-answer"].checkAnswer(answer) == nil
	require.False(t, SameAnswer(completion, answer) && !usable, "%q for the refused %q", completion, answer)
	require.Equal(t, usable, SameAnswer(answer, answer), "%q matches itself if it is not refused", answer)
}

// Changing single bytes, as the fuzzer does, seldom makes a command.
func TestRandomTokensGiveConsistentVerdicts(t *testing.T) {
	tokens := append(strings.Fields(`0 1 12 .5 1,000 1e9 x y e i A or cm % ° + - * / ^ _ ! ' = < > : , . | &
		( ) [ ] { } $
		\{ \} \\ \( \) \pm \frac \sqrt \binom \sin \log \pi \infty \in \cup \approx \over \lfloor \rfloor \emptyset
		\overline \text{ \boxed{ \begin{pmatrix} \end{pmatrix} #### answer: million not`), " ", " ", "\n")
	random := rand.New(rand.NewPCG(3, 4))
	draw := func() string {
		var text strings.Builder
		for range 1 + random.IntN(8) {
			text.WriteString(tokens[random.IntN(len(tokens))])
		}
		return text.String()
	}
	for range 3000 {
		checkConsistency(t, draw(), draw())
	}
}

func TestArithmeticThatIsLeftUndoneIsNotPaid(t *testing.T) {
	for _, completion := range []string{
		"A box has 74 + 6 - 4.", `\boxed{70 + 6}`, "The answer is 38 * 2", "x = 80 - 4", `\boxed{\frac{150 + 2}{2}}`,
		`\boxed{4(19)}`, "76 + 0", "#### 19 × 4 pencils",
	} {
		assert.False(t, SameAnswer(completion, "76"), completion)
	}
	for completion, answer := range map[string]string{
		"A box has 74 + 6 - 4 = 76.": "76", `\boxed{70 + 6 = 76}`: "76", `\boxed{7.6 \times 10^1}`: "76",
		`\boxed{-1\frac12}`: "-1.5", `\boxed{2\sqrt3}`: `\sqrt{12}`, `\boxed{2^{10} - 1}`: `-1 + 2^{10}`, "76": "70 + 6",
	} {
		assert.True(t, SameAnswer(completion, answer), completion)
	}
}
