// Typecheck checks the module, its tests and all that they import, for the system and processor that it
// is given. It generates no code, and so takes a fraction of the time of building for another system.
//
//	go run ./internal/test/typecheck windows amd64
package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: typecheck GOOS GOARCH")
	}
	if err := checkAll(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

// listed is what the go command says of a package. It is also the importer of that package.
type listed struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	Standard        bool

	checked map[string]*types.Package
}

func (p listed) Import(path string) (*types.Package, error) {
	if pkg := p.checked[cmp.Or(p.ImportMap[path], path)]; pkg != nil {
		return pkg, nil
	}
	return nil, fmt.Errorf("%s has not been listed", path)
}

func checkAll(system, processor string) error {
	cmd := exec.Command("go", "list", "-deps", "-test", "-json=ImportPath,Dir,GoFiles,ImportMap,Standard", "./...")
	cmd.Env = append(os.Environ(), "GOOS="+system, "GOARCH="+processor, "CGO_ENABLED=0")
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	if err != nil {
		return err
	}
	files := token.NewFileSet()
	checked := map[string]*types.Package{"unsafe": types.Unsafe}
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.More(); { // each comes after its imports
		p := listed{checked: checked}
		if err := decoder.Decode(&p); err != nil {
			return err
		}
		if p.ImportPath == "unsafe" || strings.HasSuffix(p.ImportPath, ".test") { // a test's generated main
			continue
		}
		if checked[p.ImportPath], err = p.check(files, processor); err != nil {
			return err
		}
	}
	return nil
}

func (p listed) check(files *token.FileSet, processor string) (*types.Package, error) {
	var syntax []*ast.File
	for _, name := range p.GoFiles {
		file, err := parser.ParseFile(files, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		syntax = append(syntax, file)
	}
	config := types.Config{Importer: p, Sizes: types.SizesFor("gc", processor), IgnoreFuncBodies: p.Standard}
	path, _, _ := strings.Cut(p.ImportPath, " ") // without the name of a test that it is compiled for
	return config.Check(path, files, syntax, nil)
}
