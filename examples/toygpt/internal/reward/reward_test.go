package reward

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRules(t *testing.T) {
	for rule, cases := range map[string][]struct {
		answer       string
		right, wrong []string
	}{
		"exact": {{"0.5", []string{" 0.5\n"}, []string{"0.50", "is 0.5", ""}}},
		"number": {
			{"0.5", []string{" 0.5\n", "0.50", ".5", "+5e-1", "0.5."}, []string{"is 0.5", "0,5", "1/2", "", "0x.8p0"}},
			{"1,200", []string{"1200", "$1,200.00", "1200.", "1200 €"}, []string{"1.2", "12,00", "1,2000", "-1200"}},
			{"\u22123", []string{"-3", "-$3", "$-3", "\u22123.0"}, []string{"3", "--3", "-$-3"}},
			{"9007199254740993", []string{"9,007,199,254,740,993"}, []string{"9007199254740992"}},
			{"500", []string{"500"}, []string{"0,500", "5e999999999"}},
		},
		"contains": {
			{"2", []string{"2", "It is 2.", "125 or 2", "1,2,3", "2.0", "5-2", "2nd"}, []string{"125", "12", "25", "2.5", "0.2", "2,000", "-2", "\u22122", ""}},
			{"200", []string{"$200,"}, []string{"1,200", "200,000"}},
			{"2 cats", []string{"my 2 cats"}, []string{"my 12 cats"}},
			{"dog", []string{"two dogs"}, []string{"a cat"}},
		},
		"final-answer": {
			{"48/2 = 24, and 48+24 = 72\n#### 72", []string{"#### 72", "so\n####72.\nDone", `\boxed{72}`, `#### 1 or $\boxed{\$72.00}$`, `#### \boxed{72}`, "72"},
				[]string{"#### 720", "72 or 73", "#### 72\n#### 73", `\boxed{72`, `\boxed{7 2}`, "72\n####", ""}},
			{`so $\boxed{\frac{1}{2}}$.`, []string{`\boxed{ \dfrac{1}{2} }`, `#### $\frac{1}{2}$`}, []string{`\boxed{\frac{1}{3}}`}},
			{"1200", []string{`\boxed{1{,}200}`, `\boxed{1,\!200}`, "#### 1,200"}, []string{`\boxed{1}200`}},
			{`\boxed{\{1\}}`, []string{`#### \{1\}`}, []string{`\boxed{1}`}},
		},
	} {
		for _, c := range cases {
			assert.NoError(t, Rules[rule].Check(c.answer))
			for _, completion := range c.right {
				assert.Equal(t, 1.0, Rules[rule].Score(completion, c.answer, false), "%s: %q for %q", rule, completion, c.answer)
			}
			for _, completion := range c.wrong {
				assert.Zero(t, Rules[rule].Score(completion, c.answer, false), "%s: %q for %q", rule, completion, c.answer)
			}
		}
	}
}

func TestOnlyContainsPaysForATruncatedCompletion(t *testing.T) {
	for name, rule := range Rules {
		assert.Equal(t, 1.0, rule.Score("72", "72", false), name)
		assert.Equal(t, oneIf(name == "contains"), rule.Score("72", "72", true), name)
		assert.Equal(t, oneIf(name == "contains"), rule.Score("72.", "72", true), name)
	}
}

func TestAnswersThatCannotBeScoredAreRefused(t *testing.T) {
	for _, answer := range []string{"half", "", "1,2", "1.200,5", "NaN", "50%"} {
		assert.ErrorContains(t, Rules["number"].Check(answer), "is not a number")
	}
	assert.ErrorContains(t, Rules["contains"].Check(" "), "empty")
	for _, answer := range []string{"", "so\n####", `\boxed{72`} {
		assert.ErrorContains(t, Rules["final-answer"].Check(answer), "is empty, or")
	}
}
