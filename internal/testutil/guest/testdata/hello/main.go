// Command hello is the program with which the tests check guest.Build.
package main

import "fmt"

func main() { fmt.Println("hello") }
