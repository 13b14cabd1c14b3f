package main

import (
	"fmt"
	"go/types"
	"strings"
)

// features describes what a package exports, without the names of parameters.
func features(pkg *types.Package) []string {
	d := describer{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			d.object(object)
		}
	}
	return d.features
}

// describer collects the features of one package.
type describer struct {
	pkg      *types.Package
	features []string
}

func (d *describer) add(format string, args ...any) {
	d.features = append(d.features, fmt.Sprintf(format, args...))
}

func (d *describer) object(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		d.add("const %s %s = %s", o.Name(), d.text(o.Type()), o.Val())
	case *types.Var:
		d.add("var %s %s", o.Name(), d.text(o.Type()))
	case *types.Func:
		d.add("func %s%s", o.Name(), d.signature(o.Signature()))
	case *types.TypeName:
		d.typeName(o)
	}
}

func (d *describer) typeName(name *types.TypeName) {
	t := types.Unalias(name.Type())
	named, isNamed := t.(*types.Named)
	// An alias of an internal type is the only place where users see its members.
	if name.IsAlias() && (!isNamed || named.Obj().Pkg() == nil || !isInternal(named.Obj().Pkg().Path())) {
		d.add("type %s = %s", name.Name(), d.text(t))
		return
	}
	head := "type " + name.Name() + d.typeParameters(named.TypeParams())
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		d.add("%s struct", head)
		for field := range underlying.Fields() {
			if field.Exported() {
				d.add("%s struct, %s %s", head, field.Name(), d.text(field.Type()))
			}
		}
	case *types.Interface:
		d.add("%s interface", head)
		for method := range underlying.Methods() {
			d.add("%s interface, %s%s", head, method.Name(), d.signature(method.Signature()))
		}
		if !underlying.IsMethodSet() {
			d.add("%s %s", head, d.text(underlying))
		}
	default:
		d.add("%s %s", head, d.text(underlying))
	}
	d.methods(name.Name(), t)
}

func (d *describer) methods(receiver string, t types.Type) {
	ofValue := types.NewMethodSet(t)
	for selection := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		method := selection.Obj().(*types.Func)
		if !method.Exported() {
			continue
		}
		star := "*"
		if ofValue.Lookup(method.Pkg(), method.Name()) != nil {
			star = ""
		}
		d.add("method (%s%s) %s%s", star, receiver, method.Name(), d.signature(method.Signature()))
	}
}

func (d *describer) text(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		return "func" + d.signature(s)
	}
	return types.TypeString(t, func(other *types.Package) string {
		if other == d.pkg {
			return ""
		}
		return other.Name()
	})
}

func (d *describer) signature(s *types.Signature) string {
	params := d.texts(s.Params())
	results := d.texts(s.Results())
	if s.Variadic() {
		last := &params[len(params)-1]
		*last = "..." + strings.TrimPrefix(*last, "[]")
	}
	text := d.typeParameters(s.TypeParams()) + "(" + strings.Join(params, ", ") + ")"
	switch len(results) {
	case 0:
		return text
	case 1:
		return text + " " + results[0]
	}
	return text + " (" + strings.Join(results, ", ") + ")"
}

func (d *describer) texts(tuple *types.Tuple) (texts []string) {
	for v := range tuple.Variables() {
		texts = append(texts, d.text(v.Type()))
	}
	return texts
}

func (d *describer) typeParameters(list *types.TypeParamList) string {
	var texts []string
	for p := range list.TypeParams() {
		texts = append(texts, p.String()+" "+d.text(p.Constraint()))
	}
	if texts == nil {
		return ""
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
