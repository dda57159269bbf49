find_package(OpenSSL REQUIRED)
redco_test(store USES redco_store OpenSSL::Crypto)
