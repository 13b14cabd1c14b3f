// Package install has only tests: that the module works from outside its
// checkout, by each route that a user may take.
package install
