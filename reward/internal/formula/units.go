package formula

import (
	"slices"
	"strings"
)

// units gives the symbols of the measures that a word names. Any other word after a number counts things.
var units = table(map[string]string{
	"mm":   "mm millimeter millimetre",
	"cm":   "cm centimeter centimetre",
	"m":    "m meter metre",
	"km":   "km kilometer kilometre",
	"in":   "inch inches",
	"ft":   "ft foot feet",
	"yd":   "yd yard",
	"mi":   "mi mile",
	"mi h": "mph",
	"mg":   "milligram",
	"g":    "g gram",
	"kg":   "kg kilogram",
	"oz":   "oz ounce",
	"lb":   "lb lbs pound",
	"mL":   "mL ml milliliter millilitre",
	"L":    "L liter litre",
	"gal":  "gallon",
	"s":    "s sec second",
	"min":  "min minute",
	"h":    "h hr hrs hour",
	"day":  "day",
	"week": "week",
	"mo":   "month",
	"year": "year",
	"am":   "am AM",
	"pm":   "pm PM",
	"$":    "dollar USD",
	"¢":    "cent",
	"°":    "° deg degree",
	"rad":  "rad radian",
	"%":    "% percent",
	"C":    "C Celsius",
	"F":    "F Fahrenheit",
	"K":    "K kelvin",
	"N":    "N newton",
	"J":    "J joule",
	"V":    "V volt",
	"W":    "W watt",
})

// measure returns the symbols of a unit, or "" for another word.
func measure(word string) string {
	if symbol, ok := units[word]; ok || len(word) <= 3 {
		return symbol
	}
	return units[strings.TrimSuffix(strings.ToLower(word), "s")]
}

func isUnit(word string) bool { return measure(word) != "" }

// scales multiply the number that they follow.
var scales = map[string]int64{
	"dozen": 12, "hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12,
}

// notUnits change the meaning of a number that they follow, or take it back.
var notUnits = strings.Fields(`not no never is isn wrong incorrect than plus minus over maybe perhaps least most
	squared cubed factorial root half halves third thirds fourth fourths fifth fifths tenths hundredths thousandths
	hundreds thousands millions billions one two three four five six seven eight nine ten`)

// Qualifies reports whether a word belongs to the number that it follows, as "million" and "cm" do.
func Qualifies(word string) bool {
	return isUnit(word) || scales[word] != 0 || word == "squared" || word == "cubed" || word == "factorial"
}

const maxUnitWords = 5

// unit reads what follows a quantity, such as "%", "eggs a day" or "m/s^2", and returns its measures.
func (p *parser) unit() string {
	var measures []string
	for words := 0; ; words++ {
		t := p.peek()
		if !p.atUnit() && (words == 0 || t.kind != letterToken || t.text != "a" && !isUnit(t.text)) {
			return strings.Join(measures, " ")
		}
		p.next()
		word := strings.ToLower(t.text)
		power := words > 0 && (word == "squared" || word == "cubed")
		if words == maxUnitWords || scales[word] != 0 || slices.Contains(notUnits, word) && !power {
			p.fail()
		}
		if isUnit(t.text) {
			measures = append(measures, measure(t.text))
		}
		if t.text != "%" && t.text != "°" && p.accept("^") {
			p.signed()
		}
		if p.peek().text == "." || p.peekAt(1).kind >= letterToken && (p.at("/") || p.at("*")) {
			p.next()
		}
	}
}

func (p *parser) atUnit() bool {
	t := p.peek()
	return t.text == "%" || t.text == "°" || t.kind == wordToken && !p.atSeparator()
}

// atLetterUnit tells the unit of "5 m" from the variable of "5m" and of "5 m + 1".
func (p *parser) atLetterUnit(after *node) bool {
	t := p.peek()
	if after.op != opNumber || t.kind != letterToken || !t.spaced || !isUnit(t.text) {
		return false
	}
	next := p.peekAt(1)
	return next.text == "" || next.text == "/" && isUnit(p.peekAt(2).text)
}
