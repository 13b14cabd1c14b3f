package lmhead

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/logitless/logitless/internal/graph"
	"github.com/logitless/logitless/ops"
)

// Model is a model whose head can be replaced.
type Model interface {
	LMHead() Layer
	SetLMHead(Layer)
}

// Wrapper holds a [Model] or another Wrapper, as a policy with a value head does.
type Wrapper interface {
	Unwrap() any
}

// Patch calls build while the head of model is [Identity], so that the model
// yields hidden states where it would yield logits. build gets the head that was
// taken out, to pass to the fused ops, and Patch returns its error.
//
// model is a [Model] or a [Wrapper]. Its head must be a [Dense] or a pointer to
// one; any other is a [NotPlainError]. The head is put back however build ends,
// and the graph that was built stays valid. No other goroutine may use the model
// meanwhile.
func Patch(model any, build func(head ops.Head) error) error {
	if build == nil {
		return graph.Fail("Patch", errors.New("build is nil"))
	}
	owner, err := findModel(model)
	if err != nil {
		return graph.Fail("Patch", err)
	}
	original := owner.LMHead()
	head, err := plainHead(original)
	if err != nil {
		return graph.Fail("Patch", err)
	}
	defer owner.SetLMHead(original)
	owner.SetLMHead(Identity{})
	if _, patched := owner.LMHead().(Identity); !patched {
		return graph.Fail("Patch", fmt.Errorf("SetLMHead left the head of %T as it was: "+
			"does it have a pointer receiver?", owner))
	}
	return build(head)
}

// maxWrappers ends the search in wrappers that hold each other.
const maxWrappers = 100

func findModel(model any) (Model, error) {
	for range maxWrappers {
		if isNil(model) {
			return nil, errors.New("the model is nil")
		}
		switch m := model.(type) {
		case Model:
			return m, nil
		case Wrapper:
			model = m.Unwrap()
		default:
			return nil, fmt.Errorf("%T is neither a Model, with LMHead() Layer and SetLMHead(Layer), nor a Wrapper, "+
				"with Unwrap() any", model)
		}
	}
	return nil, fmt.Errorf("no Model within %d wrappers: does %T unwrap to itself?", maxWrappers, model)
}

// plainHead goes by the exact type, since one that embeds Dense may add to it.
func plainHead(layer Layer) (ops.Head, error) {
	if isNil(layer) {
		return ops.Head{}, errors.New("the model's head is nil")
	}
	switch l := layer.(type) {
	case Dense:
		return l.Head, nil
	case *Dense:
		return l.Head, nil
	case Identity, *Identity:
		return ops.Head{}, &NotPlainError{Reason: "it is Identity already, as it is inside another Patch"}
	default:
		return ops.Head{}, &NotPlainError{
			Reason: fmt.Sprintf("it is a %T, which may compute more than a Dense does", layer),
		}
	}
}

func isNil(x any) bool {
	v := reflect.ValueOf(x)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}
