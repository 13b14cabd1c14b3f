// Package doctest holds the tests that keep the manual true: README.md and the
// pages in docs.
//
// A block of Go in a page must be consecutive lines of one Go file of the module,
// apart from white space. A line that is only "// ..." stands for any number of
// lines. Relative links must resolve, with their anchors, and every public package
// needs an Example.
package doctest
