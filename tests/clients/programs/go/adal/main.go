// Gets a token with the retired adal library. The calling convention is in ../../README.md.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/Azure/go-autorest/autorest/adal"
)

func main() {
	log.SetFlags(0)
	var options adal.ManagedIdentityOptions
	switch os.Args[2] {
	case "client-id":
		options.ClientID = os.Args[3]
	case "resource-id":
		options.IdentityResourceID = os.Args[3]
	}
	token, err := adal.NewServicePrincipalTokenFromManagedIdentity(os.Args[1], &options)
	if err != nil {
		log.Fatal(err)
	}
	if err := token.Refresh(); err != nil {
		log.Fatal(err)
	}
	fmt.Println(token.OAuthToken())
}
