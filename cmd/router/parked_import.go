package main

type parkedImportCommand struct{}
