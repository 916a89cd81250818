package main

type parkedEditCommand struct{}
