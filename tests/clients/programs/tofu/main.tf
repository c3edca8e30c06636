variable "client_id" {
  type    = string
  default = null
}

provider "azurerm" {
  features {}
  use_msi                         = true
  client_id                       = var.client_id
  subscription_id                 = "5ab50000-0000-4000-8000-000000000001"
  resource_provider_registrations = "none"
}

data "azurerm_client_config" "current" {}

# Makes the provider call ARM with its token.
data "azurerm_subscription" "current" {}

output "object_id" {
  value = data.azurerm_client_config.current.object_id
}
