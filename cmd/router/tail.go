package main

type tailCommand struct{}
