package tokenizer

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/logitless/logitless/internal/ordered"
	"github.com/logitless/logitless/internal/pyliteral"
)

// ToolCall is the assistant's request to run a tool.
type ToolCall struct {
	Name      string
	Arguments json.RawMessage // a JSON object
	ID        string          // if the family has them
}

// ToolCalls returns the message's "tool_calls", or none if they are malformed.
func (m Message) ToolCalls() []ToolCall { return parseJSONCalls(string(m.Extra["tool_calls"])) }

// callsAsJSON writes calls in the form that chat templates read.
func callsAsJSON(calls []ToolCall) json.RawMessage {
	items := make([]json.RawMessage, len(calls))
	for i, call := range calls {
		function := ordered.Object{}.With("name", ordered.String(call.Name)).With("arguments", call.Arguments)
		item := ordered.Object{}.With("type", ordered.String("function")).With("function", function.JSON())
		if call.ID != "" {
			item = item.With("id", ordered.String(call.ID))
		}
		items[i] = item.JSON()
	}
	return ordered.List(items)
}

// parseCalls reads what stands between a family's tags. It returns no call unless all of body parses.
func parseCalls(body string, tools []json.RawMessage) []ToolCall {
	if calls := parseJSONCalls(body); calls != nil {
		return calls
	}
	if strings.HasPrefix(body, "<function=") {
		return parseXMLCall(body, tools)
	}
	if name, arguments, found := strings.Cut(body, "[ARGS]"); found {
		name, id, _ := strings.Cut(name, "[CALL_ID]")
		return checked(ToolCall{name, json.RawMessage(arguments), id})
	}
	parsed, err := pyliteral.Calls(body)
	if err != nil {
		return nil
	}
	var calls []ToolCall
	for _, call := range parsed {
		calls = append(calls, ToolCall{Name: call.Name, Arguments: call.Arguments.JSON()})
	}
	return calls
}

// checked returns calls if each has a name and an object of arguments.
func checked(calls ...ToolCall) []ToolCall {
	for _, call := range calls {
		if _, err := ordered.Parse(call.Arguments); err != nil || !json.Valid(call.Arguments) || call.Name == "" {
			return nil
		}
	}
	return calls
}

// jsonCall is a call as models write it, or as a message holds it.
type jsonCall struct {
	ID, Name              string
	Arguments, Parameters json.RawMessage
	Function              *jsonCall
}

// parseJSONCalls reads one call, or a list of them.
func parseJSONCalls(text string) (calls []ToolCall) {
	if strings.HasPrefix(text, "{") {
		text = "[" + text + "]"
	}
	var items []jsonCall
	if json.Unmarshal([]byte(text), &items) != nil {
		return nil
	}
	for _, item := range items {
		function := cmp.Or(item.Function, &item)
		arguments := cmp.Or(string(function.Arguments), string(function.Parameters))
		_ = json.Unmarshal([]byte(arguments), &arguments) // OpenAI's are JSON in a string; an object stays as it is
		calls = append(calls, ToolCall{function.Name, json.RawMessage(arguments), item.ID})
	}
	return checked(calls...)
}

var (
	xmlFunction  = regexp.MustCompile(`(?s)^<function=([^>\n]+)>(.*)</function>$`)
	xmlParameter = regexp.MustCompile(`(?s)^\s*<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>`)
)

// parseXMLCall reads the syntax of Qwen3.5 and Qwen3-Coder.
func parseXMLCall(body string, tools []json.RawMessage) []ToolCall {
	function := xmlFunction.FindStringSubmatch(body)
	if function == nil {
		return nil
	}
	name, rest := function[1], function[2]
	var arguments ordered.Object
	for strings.TrimSpace(rest) != "" {
		parameter := xmlParameter.FindStringSubmatch(rest)
		if parameter == nil {
			return nil
		}
		rest = rest[len(parameter[0]):]
		key, text := parameter[1], parameter[2]
		arguments = arguments.With(key, typed(text, takesString(tools, name, key)))
	}
	return []ToolCall{{Name: name, Arguments: arguments.JSON()}}
}

// typed returns the value that text spells, or else text as a string.
func typed(text string, isString bool) json.RawMessage {
	if isString {
		return ordered.String(text)
	}
	if json.Valid([]byte(text)) {
		return json.RawMessage(strings.TrimSpace(text))
	}
	if value, err := pyliteral.Value(text); err == nil {
		return value
	}
	return ordered.String(text)
}

// toolSchema is what takesString needs of a tool.
type toolSchema struct {
	Name       string
	Parameters struct {
		Properties map[string]valueSchema
	}
	Function *toolSchema
}

// valueSchema is the types of a parameter. Generated schemas give an optional one as alternatives.
type valueSchema struct {
	Type         json.RawMessage
	AnyOf, OneOf []valueSchema
}

func (s valueSchema) allowsString() bool {
	alternatives := slices.Concat(s.AnyOf, s.OneOf)
	return strings.Contains(string(s.Type), `"string"`) || slices.ContainsFunc(alternatives, valueSchema.allowsString)
}

// takesString reports whether a tool's schema allows a string for a parameter.
func takesString(tools []json.RawMessage, name, parameter string) bool {
	return slices.ContainsFunc(tools, func(tool json.RawMessage) bool {
		var schema toolSchema
		_ = json.Unmarshal(tool, &schema) // what does not fit says nothing
		function := cmp.Or(schema.Function, &schema)
		return function.Name == name && function.Parameters.Properties[parameter].allowsString()
	})
}
