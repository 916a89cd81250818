package main

type moveCommand struct{}
