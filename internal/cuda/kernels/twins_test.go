//go:build gpu

package kernels

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A twin is a Go struct of package cuda, or of one below it, that a kernel reads as one of its own.
// Its comment says which:
//
//	// product is Product in matmul.cuh.
//
// Fields have the same names, but for their case. Those of an embedded struct count as the twin's own.
var twinComment = regexp.MustCompile(`^\w+ is (\w[\w:]*(?:<[^>]*>)?) in (\w+\.cuh?)\b`)

// goSource reads packages without running them: package cuda ends a process that has no GPU.
type goSource struct {
	files    token.FileSet
	info     types.Info
	packages map[string]*types.Package
	docs     map[types.Type]string
}

// Import implements types.Importer, for the packages below internal. Errors are ignored, since
// twins need no type from elsewhere.
func (s *goSource) Import(path string) (*types.Package, error) {
	_, below, ok := strings.Cut(path, "logitless/internal/")
	if !ok {
		return nil, fmt.Errorf("%s is not read", path)
	}
	if known := s.packages[path]; known != nil {
		return known, nil
	}
	names, err := filepath.Glob(filepath.Join("..", "..", below, "*.go"))
	if err != nil {
		return nil, err
	}
	var files []*ast.File
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(&s.files, name, nil, parser.ParseComments)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	config := types.Config{Importer: s, FakeImportC: true, IgnoreFuncBodies: below != "cuda", Error: func(error) {}}
	checked, _ := config.Check(path, &s.files, files, &s.info)
	s.packages[path] = checked
	for _, file := range files {
		for _, declaration := range file.Decls {
			if d, ok := declaration.(*ast.GenDecl); ok && d.Tok == token.TYPE {
				s.docs[checked.Scope().Lookup(d.Specs[0].(*ast.TypeSpec).Name.Name).Type()] = d.Doc.Text()
			}
		}
	}
	return checked, nil
}

func TestTwinsHaveTheSameLayout(t *testing.T) {
	source := goSource{
		info:     types.Info{Instances: map[*ast.Ident]types.Instance{}},
		packages: map[string]*types.Package{},
		docs:     map[types.Type]string{},
	}
	_, err := source.Import("github.com/logitless/logitless/internal/cuda")
	require.NoError(t, err)

	byFile := map[string]*layoutChecks{}
	for twin, doc := range source.docs {
		if match := twinComment.FindStringSubmatch(doc); match != nil {
			name, file := match[1], match[2]
			if byFile[file] == nil {
				byFile[file] = new(layoutChecks)
			}
			byFile[file].add(name, twin)
		}
	}
	launches := 0
	for name, instance := range source.info.Instances {
		if params, ok := instance.TypeArgs.At(0).(*types.Named); ok && name.Name == "LaunchStruct" {
			assert.Regexp(t, twinComment, source.docs[params], "the comment of %v, which a kernel is given", params)
			launches++
		}
	}
	require.Positive(t, launches)
	for file, checks := range byFile {
		t.Run(file, func(t *testing.T) { assert.NoError(t, checks.compile(file)) })
	}
}

func TestATwinThatDiffersIsFound(t *testing.T) {
	for fields, want := range map[string]string{
		"Live, Target int32; Gain, Guess float32":           "",
		"Target, Live int32; Gain, Guess float32":           "Row.target is at 0",
		"Live, Target int32; Gain float32; Guess int16":     "Row.guess has 2 bytes",
		"Live, Target int32; Gain, Guess float32; _ [8]int": "Row has 80 bytes",
	} {
		twin, err := types.Eval(token.NewFileSet(), nil, token.NoPos, "struct{"+fields+"}")
		require.NoError(t, err)
		var checks layoutChecks
		checks.add("Row", twin.Type)
		if err := checks.compile("head.cuh"); want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

// layoutChecks are assertions in C++ that its structs are laid out as Go's are.
type layoutChecks struct {
	text   strings.Builder
	fields []string // in lower case
	twins  int
}

var goSizes = types.SizesFor("gc", "amd64")

func (l *layoutChecks) add(name string, twin types.Type) {
	l.twins++
	fmt.Fprintf(&l.text, "typedef %s Twin%d;\n", name, l.twins)
	size := goSizes.Sizeof(twin)
	l.assert(fmt.Sprintf("sizeof(Twin%d)", l.twins), size, "%s has %d bytes", name, size)
	l.addFields(name, "", twin, 0)
}

func (l *layoutChecks) addFields(name, path string, t types.Type, start int64) {
	if array, ok := t.Underlying().(*types.Array); ok {
		l.addFields(name, path+"[0]", array.Elem(), start)
	}
	s, ok := t.Underlying().(*types.Struct)
	if !ok {
		return
	}
	fields := slices.Collect(s.Fields())
	for i, offset := range goSizes.Offsetsof(fields) {
		f, at := fields[i], start+offset
		switch {
		case f.Embedded():
			l.addFields(name, path, f.Type(), at)
		case f.Name() != "_":
			l.fields = append(l.fields, strings.ToLower(f.Name()))
			member := strings.TrimPrefix(path+"."+strings.ToLower(f.Name()), ".")
			size, inC := goSizes.Sizeof(f.Type()), fmt.Sprintf("((Twin%d*)0)->%s", l.twins, member)
			l.assert("(long long)__INTADDR__(&"+inC+")", at, "%s.%s is at %d", name, member, at) // NVRTC's offsetof
			l.assert("sizeof("+inC+")", size, "%s.%s has %d bytes", name, member, size)
			l.addFields(name, member, f.Type(), at)
		}
	}
}

func (l *layoutChecks) assert(expression string, want int64, format string, args ...any) {
	fmt.Fprintf(&l.text, "static_assert(%s == %d, \"in Go, %s\");\n", expression, want, fmt.Sprintf(format, args...))
}

var mixedCase = regexp.MustCompile(`\b[a-z][a-z0-9]*[A-Z]\w*`)

// compile puts the assertions after a source. Macros turn the names of its fields to lower case.
func (l *layoutChecks) compile(file string) error {
	const arch = "sm_90a"
	p := newProgram(includer(file, arch), arch)
	p.text += l.text.String()
	p.options = append(p.options, "--fdevice-syntax-only")
	for _, name := range mixedCase.FindAllString(p.text+strings.Join(p.headerTexts, "\n"), -1) {
		if lower := strings.ToLower(name); slices.Contains(l.fields, lower) {
			p.text = fmt.Sprintf("#define %s %s\n", name, lower) + p.text
		}
	}
	_, err := p.compile()
	return err
}

// includer returns the first module that is or includes a file, or else that of a RowOp.
func includer(file, arch string) Module {
	for _, m := range Modules(arch) {
		if includes(m.File, file) {
			return m
		}
	}
	return RowOp("// A user's functions would be here.\n")
}

var includeLine = regexp.MustCompile(`(?m)^#include "(.+)"`)

func includes(source, file string) bool {
	below := func(line []string) bool { return includes(line[1], file) }
	return source == file || slices.ContainsFunc(includeLine.FindAllStringSubmatch(read(source), -1), below)
}
